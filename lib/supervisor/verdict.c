/* The array's state, and the one thing to do next: the first of these tests that finds
 * something. */
#include "assembly/identify.h"
#include "job/read_only.h"
#include "job/shape.h"
#include "membership/former.h"
#include "membership/health.h"
#include "membership/listed.h"
#include "membership/member.h"
#include "membership/mirror.h"
#include "policy/condition.h"
#include "supervisor/private.h"

#include <inttypes.h>

static bool is_never_synced(const struct array *array)
{
    return !array->label->last_sync && !array->layout->thin;
}

static bool is_out(const struct array *array, const struct member *member)
{
    (void)array;
    return member_is_out(member);
}

static bool is_data_out(const struct array *array, const struct member *member)
{
    return is_bare_data(array, member) && member_is_out(member);
}

static const struct member *first(const struct array *array,
                                  bool (*test)(const struct array *, const struct member *))
{
    FOR_EACH_MEMBER (array, member)
        if (test(array, member))
            return member;
    return NULL;
}

static bool is_gone(const struct array *array, const struct member *member)
{
    return is_out(array, member) && !member->readable;
}

static bool is_foreign_disk(const struct array *array, const struct member *member)
{
    return members_out(array) > array_tolerance(array) && member->state == MEMBER_FOREIGN &&
           is_out(array, member);
}

static bool lacks_metadev(const struct array *array, const struct member *member)
{
    return !is_bare_data(array, member) && member->state == MEMBER_MISSING && !member->blank;
}

static bool is_device_path(const char *path)
{
    return (starts_with(path, "/dev/") && !starts_with(path, "/dev/shm/")) || path_is_remote(path);
}

static bool lacks_filesystem(const struct array *array, const struct member *member)
{
    (void)array;
    return member->lacks_filesystem;
}

/* The state folder can die with the same disk as a meta file, but the parity is still there. */
static bool is_orphaned_parity(const struct array *array, const struct member *member)
{
    return lacks_metadev(array, member) && member->has_content;
}

static bool lacks_room(const struct array *array, const struct member *member)
{
    return array->saved->unsaved.text[0] && member->index == array->saved->unsaved_column &&
           (is_damaged(array, member) || is_unknown(array, member));
}

static bool has_split_edit(const struct array *array, const struct member *member)
{
    return evidence_of(array, member)->split_edit[0] && is_unknown(array, member);
}

static bool waits_to_move(const struct array *array, const struct member *member)
{
    return member_successor(array, member);
}

static bool lacks_parity(const struct array *array, const struct member *member)
{
    return is_uncovered(array, member) && outgrows_parity(array, member);
}

/* An exit status of its own goes with each state, unless the caller changes it. Returns true. */
static bool conclude(const struct array *array, struct array_verdict *verdict,
                     enum array_state state, enum advice_kind kind, const struct member *member)
{
    static const enum outcome outcomes[] = {
        [ARRAY_NEW] = OUTCOME_UNSYNCED,      [ARRAY_HEALTHY] = OUTCOME_OK,
        [ARRAY_UNSYNCED] = OUTCOME_UNSYNCED, [ARRAY_DEGRADED] = OUTCOME_DEGRADED,
        [ARRAY_FAILED] = OUTCOME_FAILED,
    };

    verdict->state = state;
    verdict->advice.outcome = outcomes[state];
    verdict->advice.text[0] = '\0';
    verdict->advice.advice = advise(array, kind, member);
    return true;
}

/* The facts that come before the advice. */
#define BECAUSE(verdict, ...)                                                                      \
    snprintf((verdict)->advice.text, sizeof(verdict)->advice.text, __VA_ARGS__)

/* Concludes, if some member passes the test. */
static bool find(const struct array *array, struct array_verdict *verdict,
                 bool (*test)(const struct array *, const struct member *), enum array_state state,
                 enum advice_kind kind)
{
    const struct member *member = first(array, test);

    return member && conclude(array, verdict, state, kind, member);
}

/* The same, for a member that has done `what`, which the operator can keep or undo. */
static bool find_edit(const struct array *array, struct array_verdict *verdict,
                      bool (*test)(const struct array *, const struct member *),
                      enum array_state state, const char *what)
{
    if (!find(array, verdict, test, state, ADVISE_KEEP_OR_UNDO))
        return false;
    BECAUSE(verdict, "%s has %s: ", verdict->advice.advice.member, what);
    return true;
}

static void advise_mount(const struct array *array, struct array_verdict *verdict,
                         enum array_state state, const struct member *member)
{
    conclude(array, verdict, state, ADVISE_MOUNT, NULL);
    BECAUSE(verdict, "%s is missing, since %s", member->name, member->detail);
}

static bool is_beyond_reach(const struct array *array, const struct member *member)
{
    (void)array;
    return !member->readable && path_is_remote(member->disk->path);
}

/* `create` makes an absent file, so only an absent device shows that the array is not just new. */
static void judge_unlabelled(const struct array *array, struct array_verdict *verdict)
{
    const struct member *unmounted = first(array, lacks_filesystem);
    bool vanished = array->view->known || array->policy->remembered;

    FOR_EACH_MEMBER (array, member)
        vanished |= member->state == MEMBER_FAILED ||
                    (is_bare_data(array, member) && member->state != MEMBER_OK) ||
                    (!member->readable &&
                     (array->layout->interchangeable || is_device_path(member->disk->path)));
    if (unmounted) {
        advise_mount(array, verdict, ARRAY_FAILED, unmounted);
    } else if (find(array, verdict, is_orphaned_parity, ARRAY_FAILED,
                    ADVISE_RETURN_META_OR_CREATE)) {
        BECAUSE(verdict, "%s is not blank, and its meta file is absent",
                verdict->advice.advice.member);
    } else if (vanished) {
        conclude(array, verdict, ARRAY_FAILED,
                 first(array, is_beyond_reach) ? ADVISE_CHECK_SERVERS : ADVISE_RECONNECT_OR_CREATE,
                 NULL);
        BECAUSE(verdict, "no label of %s is within reach", array->spec.name);
    } else if (!find(array, verdict, lacks_metadev, ARRAY_NEW, ADVISE_CREATE_OR_MOUNT)) {
        conclude(array, verdict, ARRAY_NEW, ADVISE_CREATE, NULL);
    }
}

static enum advice_kind way_back(const struct array *array, const struct member *member)
{
    if (former_is_passed_over(array, member) && (member->blank || !member->readable))
        return ADVISE_OLD_PATH_OR_REBUILD;
    if (!member->readable)
        return ADVISE_RECONNECT_OR_REBUILD;
    if (member->encloses)
        return ADVISE_NOTHING;
    if (member_is_occupied_by_edit(array, member))
        return ADVISE_COPY_THEN_WIPE;
    if (member_is_occupied(array, member))
        return ADVISE_OCCUPIED;
    if (member->displaced && !spare_for_move(array))
        return ADVISE_REPLACE_DISPLACED;
    return member->state == MEMBER_FOREIGN && !member->blank ? ADVISE_CHECK_FOREIGN_DISK
                                                             : ADVISE_REBUILD;
}

static void judge_out(const struct array *array, const struct member *member,
                      struct array_verdict *verdict)
{
    bool offline = array->layout->bare_data && !array->label->live && !array->label->map_bytes;
    enum advice_kind kind = way_back(array, member);
    struct error swap;

    if (members_out(array) > array_tolerance(array)) {
        conclude(array, verdict, ARRAY_FAILED,
                 offline && only_half_built_are_absent(array) ? ADVISE_RESTORE_WHAT_CAN_BE
                                                              : ADVISE_RECONNECT,
                 member);
        BECAUSE(verdict, "%u members are out and parity covers %u", members_out(array),
                array_tolerance(array));
    } else if (member->lacks_filesystem) {
        advise_mount(array, verdict, ARRAY_DEGRADED, member);
    } else {
        conclude(array, verdict, ARRAY_DEGRADED, kind, member);
        if (kind == ADVISE_NOTHING)
            BECAUSE(verdict, "check the path of %s, since it %s", member->name, member->detail);
        if (kind == ADVISE_COPY_THEN_WIPE)
            BECAUSE(verdict, "%s has been written to while its export went on without it",
                    member->name);
    }
    if (refuse_swaps(array, &swap)) {
        swap.outcome = verdict->advice.outcome;
        verdict->advice = swap;
    }
}

/* A spare is filled while the failing member still serves. */
static void advise_replacement(const struct array *array, const struct member *member,
                               struct array_verdict *verdict)
{
    const struct member *vacant = NULL;
    char *other = verdict->advice.advice.other;

    FOR_EACH_STANDBY (array, standby)
        vacant = !vacant && standby->blank && !member_waits(array, standby) ? standby : vacant;
    conclude(array, verdict, ARRAY_DEGRADED,
             member_successor(array, member)  ? ADVISE_REPLACE
             : spare_for_move(array)          ? ADVISE_MOVE_TO_SPARE
             : vacant                         ? ADVISE_MOVE_TO_STANDBY
             : array->layout->interchangeable ? ADVISE_LIST_SPARE
                                              : ADVISE_REPLACE_FAILING,
             member);
    spec_key(array->spec.layout, array->listed.k, array->listed.m,
             vacant ? vacant->path : array->paths, other, sizeof verdict->advice.advice.other);
}

/* A row with an undecided block takes in nothing, so that is settled first. */
static void advise_lost(const struct array *array, const struct member *member,
                        struct array_verdict *verdict)
{
    const struct tally *tally = tally_of(array);

    FOR_EACH_BARE_DATA (array, other) {
        if (other == member ||
            !ranges_overlap(&tally->undecided[other->index], &tally->lost[member->index]))
            continue;
        conclude(array, verdict, ARRAY_DEGRADED, ADVISE_SETTLE_OTHER, other);
        BECAUSE(verdict, "%s differs in rows that %s needs", other->name, member->name);
        return;
    }
    conclude(array, verdict, ARRAY_DEGRADED,
             evidence_of(array, member)->write_protected ? ADVISE_RELEASE_AND_RESTORE
                                                         : ADVISE_RESTORE_LOST,
             member);
}

static void advise_mirror(const struct array *array, const struct member *member,
                          struct array_verdict *verdict)
{
    const struct mirror *mirror = mirror_of(array, member);

    conclude(array, verdict, ARRAY_DEGRADED,
             mirror->lacks_filesystem           ? ADVISE_MOUNT_META_FILE
             : mirror->state == MIRROR_ABSENT   ? ADVISE_REMAKE_META_FILE
             : mirror->state == MIRROR_FOREIGN  ? ADVISE_CLEAR_META_PATH
             : mirror->state == MIRROR_UNUSABLE ? ADVISE_REPAIR_META_PATH
                                                : ADVISE_REBUILD,
             member);
    BECAUSE(verdict, "%s has only one sound meta file, since %s %s", member->name,
            mirror->disk->path, mirror->detail);
}

static bool judge_degraded(const struct array *array, struct array_verdict *verdict)
{
    struct advice *advice = &verdict->advice.advice;
    const struct member *member;

    if ((member = first(array, lacks_filesystem) ?: first(array, is_gone) ?: first(array, is_foreign_disk) ?: first(array, is_out))) {
        judge_out(array, member, verdict);
    } else if ((member = first(array, has_split_edit))) {
        conclude(array, verdict, ARRAY_DEGRADED, ADVISE_SPLIT_EDIT, member);
        *advice = advice_with(*advice, evidence_of(array, member)->split_edit);
    } else if (tally_lost_bytes(array, tally_of(array)) &&
               (!array->layout->bare_data || array->view->online)) {
        conclude(array, verdict, ARRAY_DEGRADED, ADVISE_WRITE_ANEW, NULL);
    } else if ((member = first(array, has_lost))) {
        advise_lost(array, member, verdict);
    } else if ((member = first(array, is_rewritten)) && member->state != MEMBER_OK) {
        find_edit(array, verdict, is_rewritten, ARRAY_DEGRADED, "been rewritten");
    } else if (find(array, verdict, lacks_room, ARRAY_DEGRADED, ADVISE_REPEAT_REPAIR)) {
        BECAUSE(verdict, "a repair of %s cannot save what it would overwrite: %.2000s",
                advice->member, array->saved->unsaved.text);
    } else if (find(array, verdict, is_unknown, ARRAY_DEGRADED, ADVISE_KEEP_OR_REPAIR)) {
        /* One member's undecided blocks hold back another's edits in the same rows, so all are
         * named. */
        members_list(array, is_unknown, advice->member, sizeof advice->member);
    } else if ((member = first(array, member_is_failing))) {
        advise_replacement(array, member, verdict);
    } else if ((member = first(array, is_damaged))) {
        /* Naming a member also undoes its edits, so that is advised only where nothing else
         * works. */
        bool blind = is_bare_data(array, member) &&
                     evidence_of(array, member)->trust != TRUST_CLEAN &&
                     tally_of(array)->unreadable[member->index];

        conclude(array, verdict, ARRAY_DEGRADED, blind ? ADVISE_SYNC_THEN_REPAIR : ADVISE_REPAIR,
                 member);
    } else if ((member = first(array, mirror_is_amiss))) {
        advise_mirror(array, member, verdict);
    } else {
        return false;
    }
    return true;
}

static bool judge_partial_cover(const struct array *array, struct array_verdict *verdict)
{
    const struct member *member = first(array, is_partly_covered);

    if (!member)
        return false;
    if (array->spec.export) {
        member = first(array, is_uncovered) ?: member;
        conclude(array, verdict, is_uncovered(array, member) ? ARRAY_UNSYNCED : ARRAY_HEALTHY,
                 outgrows_parity(array, member) ? ADVISE_GROW_PARITY_FIRST : ADVISE_GROW, member);
    } else {
        conclude(array, verdict, ARRAY_UNSYNCED, ADVISE_COVER_REST, member);
    }
    BECAUSE(verdict, "only the first %" PRIu64 " bytes of %s are protected%s",
            entry_of(array, member)->size, member->name, array->spec.export ? " and exported" : "");
    return true;
}

static bool judge_unsynced(const struct array *array, struct array_verdict *verdict)
{
    bool owed = first(array, is_changed) || tally_of(array)->unsynced_rows ||
                is_never_synced(array) || log_needs_recovery(array) || array->label->suspect_after;

    return find_edit(array, verdict, is_rewritten, ARRAY_UNSYNCED, "been rewritten") ||
           find_edit(array, verdict, is_shrunk, ARRAY_UNSYNCED, "shrunk") ||
           find_edit(array, verdict, is_grown_copy, ARRAY_UNSYNCED,
                     "a new path and a larger size") ||
           (array->spec.export && array->label->last_sync &&
            find_edit(array, verdict, is_changed, ARRAY_UNSYNCED, "been edited")) ||
           find(array, verdict, is_released, ARRAY_UNSYNCED, ADVISE_SYNC_RELEASED) ||
           (owed && conclude(array, verdict, ARRAY_UNSYNCED, ADVISE_SYNC, NULL)) ||
           judge_partial_cover(array, verdict);
}

static bool is_joining(const struct array *array, const struct member *member)
{
    return entry_of(array, member)->flags & ENTRY_JOINING;
}

/* The rest of a larger disk holds nothing yet if only its export has been written to. */
static bool is_joining_data(const struct array *array, const struct member *member)
{
    const struct entry *entry = entry_of(array, member);

    return is_bare_data(array, member) && is_joining(array, member) &&
           (!entry->synced_size || !array->spec.export || entry->flags & ENTRY_OUTGROWN);
}

static bool is_leaving(const struct array *array, const struct member *member)
{
    return entry_of(array, member)->flags & ENTRY_LEAVING;
}

/* A member that is out for another reason comes first, and so does a sync that an edit needs. */
static bool judge_unfinished_shape(const struct array *array, struct array_verdict *verdict)
{
    const struct member *out = first(array, is_out);

    if (first(array, is_changed) ||
        (out && !is_leaving(array, out) &&
         (is_bare_data(array, out) || !is_joining(array, out) || !out->readable)) ||
        members_out(array) > array_tolerance(array))
        return false;
    if (!out && judge_degraded(array, verdict))
        return true;
    return find(array, verdict, is_leaving, out ? ARRAY_DEGRADED : ARRAY_UNSYNCED,
                ADVISE_FINISH_RETIRE) ||
           find(array, verdict, is_joining, out ? ARRAY_DEGRADED : ARRAY_UNSYNCED,
                ADVISE_FINISH_GROW) ||
           conclude(array, verdict, ARRAY_HEALTHY, ADVISE_FINISH_GROW, NULL);
}

static bool judge_waiting(const struct array *array, struct array_verdict *verdict)
{
    unsigned count;

    free(shape_list_waiting(array, &count));
    return count && conclude(array, verdict, ARRAY_HEALTHY, ADVISE_GROW, NULL);
}

static void judge_labelled(const struct array *array, struct array_verdict *verdict)
{
    if (!(shape_unfinished(array->label) && judge_unfinished_shape(array, verdict)) &&
        !judge_degraded(array, verdict) && !judge_unsynced(array, verdict) &&
        !find(array, verdict, waits_to_move, ARRAY_HEALTHY, ADVISE_REPLACE) &&
        !judge_waiting(array, verdict))
        conclude(array, verdict, ARRAY_HEALTHY, ADVISE_NOTHING, NULL);
    if (array->view->read_only && !first(array, is_data_out)) {
        conclude(array, verdict, ARRAY_DEGRADED, ADVISE_WRITABLE_PARITY, NULL);
        BECAUSE(verdict, READ_ONLY_TEXT(array));
    }
    if (verdict->state != ARRAY_FAILED && tally_lost_bytes(array, tally_of(array)))
        verdict->advice.outcome = OUTCOME_LOST;
}

static bool seems_overwritten_unasked(const struct array *array, const struct member *member)
{
    return seems_overwritten(array, member) && !(entry_of(array, member)->flags & ENTRY_ACCEPTED);
}

/* A sync that a guard stops, or will stop, does not come right by itself as an ordinary edit
 * does. */
static bool judge_blocked_sync(const struct supervisor *supervisor, struct array_verdict *verdict)
{
    const struct array *array = supervisor->array;
    const struct error *refusal = &supervisor->refusal;
    const struct member *member;

    if (first(array, is_shrunk) || first(array, is_grown_copy) ||
        (first(array, is_rewritten) && array->spec.max_change < 100)) {
        /* The advice is there already. */
    } else if ((member = first(array, lacks_parity))) {
        conclude(array, verdict, ARRAY_DEGRADED,
                 array->spec.export ? ADVISE_GROW_PARITY_UNEXPORTED : ADVISE_GROW_PARITY, member);
        BECAUSE(verdict, "parity has no room for the last %" PRIu64 " bytes of %s",
                uncovered_bytes(array, member), member->name);
    } else if ((member = first(array, is_mounted))) {
        conclude(array, verdict, ARRAY_UNSYNCED,
                 is_released(array, member) ? ADVISE_UNMOUNT_RELEASED : ADVISE_UNMOUNT, member);
        BECAUSE(verdict, "%s is mounted %s", member->name, evidence_of(array, member)->mounted);
        if (!refusal->outcome)
            return true;
    } else if (refusal->outcome) {
        verdict->state = ARRAY_UNSYNCED;
        verdict->advice.advice = refusal->advice;
        BECAUSE(verdict, "the last sync was refused: %.4000s", refusal->text);
    } else if (!find_edit(array, verdict, seems_overwritten_unasked, ARRAY_UNSYNCED,
                          "changed in most of its samples")) {
        return false;
    }
    verdict->advice.outcome = OUTCOME_DEGRADED;
    return true;
}

/* Until the journal is replayed, the data members cannot be compared with their checksums. */
static bool awaits_replay(const struct array *array)
{
    return array->label->live && !array->view->online && !array->view->locked_out &&
           array->layout->bare_data;
}

static bool judge_signs_of_edits(const struct array *array, struct array_verdict *verdict)
{
    return (awaits_replay(array) &&
            conclude(array, verdict, ARRAY_UNSYNCED, ADVISE_REPLAY, NULL)) ||
           find(array, verdict, was_mounted, ARRAY_UNSYNCED,
                array->spec.export ? ADVISE_KEEP_OR_REPAIR : ADVISE_SYNC_MOUNTED) ||
           find(array, verdict, differs_in_samples, ARRAY_UNSYNCED, ADVISE_KEEP_OR_REPAIR) ||
           find(array, verdict, had_writer, ARRAY_UNSYNCED, ADVISE_SYNC_ONCE_CLOSED) ||
           find(array, verdict, is_another_device, ARRAY_UNSYNCED, ADVISE_SYNC_TO_COMPARE) ||
           find(array, verdict, is_touched_since_scrub, ARRAY_UNSYNCED, ADVISE_SYNC);
}

/*
 * Which rows an edit touched is not known before a sync, so each edited member counts as one loss
 * in every row, and its marked blocks add nothing to that. What the other members add to a marked
 * row has two bounds: the worst row beside any one edited member, and the number of them that lack
 * a block anywhere.
 */
unsigned tolerated_losses(const struct array *array)
{
    const struct tally *tally = tally_of(array);
    unsigned edited = 0, in_every_row = 0, in_some_row = 0, worst = tally->worst_row;

    if (!array->label || is_never_synced(array) || first(array, is_uncovered) ||
        first(array, is_joining_data))
        return 0;
    FOR_EACH_MEMBER (array, member) {
        if (is_bare_data(array, member) && is_ahead_of_parity(array, member)) {
            edited++;
            worst = MIN(worst, tally->worst_beside[member->index]);
        } else {
            in_every_row += member_is_out(member) + member_is_unreliable(array, member);
            in_some_row += tally->lacking[member->index];
        }
    }
    return array_tolerance(array) -
           MIN(edited + MAX(in_every_row, MIN(worst, in_some_row)), array_tolerance(array));
}

/* Whether the daemon is about to do with a spare what the advice asks of the operator. For a member
 * that was taken out, a plain rebuild might bring back that very disk instead. */
static bool spare_takes_over(const struct supervisor *supervisor, const struct advice *advice)
{
    const struct array *array = supervisor->array;
    int path = array_path_of(array, advice->member);

    if (!supervisor->volume.served || !array->view->online || path < 0 || !spare_for_move(array) ||
        supervisor->status.history[JOB_REBUILD].timetable.failures)
        return false;
    if (advice->kind == ADVISE_MOVE_TO_SPARE)
        return supervisor->moves_declined <= array->view->failings;
    return advice->kind == ADVISE_REBUILD && !supervisor->rebuild_declined &&
           entry_of(array, &array->members[path])->state == ENTRY_FAILED;
}

void verdict_reach(const struct supervisor *supervisor, struct array_verdict *verdict)
{
    const struct array *array = supervisor->array;

    (array->label ? judge_labelled : judge_unlabelled)(array, verdict);
    if (spare_takes_over(supervisor, &verdict->advice.advice)) {
        if (verdict->advice.advice.kind == ADVISE_MOVE_TO_SPARE)
            BECAUSE(verdict, "%s is failing", verdict->advice.advice.member);
        verdict->advice.advice.kind = ADVISE_WAIT_FOR_SPARE;
    }
    if (array->view->suspended) {
        /* Another process's lock says nothing against an array, unless this one should serve it. */
        bool harmless = array->label && array->view->locked_out && !supervisor->volume.served;
        enum outcome outcome = harmless ? verdict->advice.outcome : array->view->fault.outcome;

        verdict->state = harmless ? verdict->state : ARRAY_FAILED;
        verdict->advice = array->view->fault;
        verdict->advice.outcome = outcome;
    }
    verdict->confirmed = verdict->advice.outcome;

    /* The rest is what no job has confirmed, and so only the status ends with. */
    if (array->label &&
        (verdict->confirmed == OUTCOME_OK || verdict->confirmed == OUTCOME_UNSYNCED) &&
        !judge_blocked_sync(supervisor, verdict) && verdict->confirmed == OUTCOME_OK)
        judge_signs_of_edits(array, verdict);
}
