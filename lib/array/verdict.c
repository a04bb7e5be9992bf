#include "array/verdict.h"

#include "array/condition.h"
#include "array/health.h"
#include "array/identify.h"
#include "array/member.h"
#include "array/protection.h"
#include "array/status.h"
#include "array/tally.h"
#include "array/twin.h"
#include "base/text.h"

#include <stdio.h>

static bool is_never_synced(const struct array *array)
{
    return !array->label->last_sync && !is_striped(array);
}

static bool is_out(const struct array *array, const struct member *member)
{
    (void)array;
    return member_is_out(member);
}

static bool is_data_out(const struct array *array, const struct member *member)
{
    return is_data(array, member) && member_is_out(member);
}

static const struct member *first(const struct array *array,
                                  bool (*test)(const struct array *, const struct member *))
{
    FOR_EACH_MEMBER (array, member)
        if (test(array, member))
            return member;
    return NULL;
}

#define CONCLUDE(verdict, word, code, ...)                                                         \
    ((verdict)->state = (word), (verdict)->outcome = (code),                                       \
     snprintf((verdict)->advice, sizeof(verdict)->advice, __VA_ARGS__))

#define KEEP_OR_UNDO(array, member, what)                                                          \
    "%s has %s: to keep that, run gpuraid sync %s --changed %s; to undo it, run "                  \
    "gpuraid rebuild %s --wipe %s",                                                                \
        member, what, array, member, array, member

static bool is_gone(const struct array *array, const struct member *member)
{
    return is_out(array, member) && !member->readable;
}

static bool is_stranger(const struct array *array, const struct member *member)
{
    return members_out(array) > array->m && member->state == MEMBER_FOREIGN &&
           is_out(array, member);
}

static bool lacks_home(const struct array *array, const struct member *member)
{
    return !is_data(array, member) && member->state == MEMBER_MISSING && !member->blank;
}

static bool is_device_path(const char *path)
{
    return starts_with(path, "/dev/") && !starts_with(path, "/dev/shm/");
}

static bool lacks_filesystem(const struct array *array, const struct member *member)
{
    (void)array;
    return member->lacks_filesystem;
}

/* The state folder can die with the same disk as a meta file, but the parity is still there. */
static bool is_orphaned_parity(const struct array *array, const struct member *member)
{
    return lacks_home(array, member) && member->has_content;
}

/* `create` makes an absent file, so only an absent device shows that the array is not just new. */
static void judge_unlabelled(const struct array *array, struct verdict *verdict)
{
    const struct member *absent = first(array, lacks_home);
    const struct member *unmounted = first(array, lacks_filesystem);
    const struct member *orphan = first(array, is_orphaned_parity);
    bool vanished = array->known || array->remembered;

    FOR_EACH_MEMBER (array, member)
        vanished |=
            member->state == MEMBER_FAILED ||
            (is_data(array, member) && member->state != MEMBER_OK) ||
            (!member->readable && (is_striped(array) || is_device_path(member->disk->path)));
    if (unmounted)
        CONCLUDE(verdict, "failed", OUTCOME_FAILED, MOUNT_ADVICE(unmounted));
    else if (orphan)
        CONCLUDE(verdict, "failed", OUTCOME_FAILED,
                 "%s is not blank, and its meta file is absent; bring that file back, or if there "
                 "is none, run gpuraid create %s --wipe %s",
                 orphan->name, array->word, orphan->name);
    else if (vanished)
        CONCLUDE(verdict, "failed", OUTCOME_FAILED,
                 "no label of %s is within reach; reconnect its members, or if all its parity is "
                 "gone for good, run gpuraid create %s",
                 array->spec.name, array->word);
    else if (absent)
        CONCLUDE(verdict, "new", OUTCOME_UNSYNCED,
                 "run gpuraid create %s, unless it has been created before: then mount or "
                 "reconnect what holds %s",
                 array->word, absent->name);
    else
        CONCLUDE(verdict, "new", OUTCOME_UNSYNCED, "run gpuraid create %s", array->word);
}

static void judge_out(const struct array *array, const struct member *member,
                      struct verdict *verdict)
{
    const char *name = array->word;
    struct error swap;

    if (members_out(array) > array->m && only_half_built_are_absent(array) && !is_striped(array) &&
        !array->label->live && !array->label->map_bytes)
        CONCLUDE(verdict, "failed", OUTCOME_FAILED,
                 "%u members are out and parity covers %u; run gpuraid rebuild %s to restore what "
                 "can be",
                 members_out(array), array->m, name);
    else if (members_out(array) > array->m)
        CONCLUDE(verdict, "failed", OUTCOME_FAILED,
                 "%u members are out and parity covers %u; reconnect them, starting with %s",
                 members_out(array), array->m, member->name);
    else if (member->lacks_filesystem)
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED, MOUNT_ADVICE(member));
    else if (!member->readable)
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED,
                 "reconnect %s, or replace it and run gpuraid rebuild %s", member->name, name);
    else if (member->encloses)
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED, "check the path of %s, since it %s",
                 member->name, member->detail);
    else if (member_is_occupied(array, member) && is_data(array, member) &&
             member_missed_writes(array, member) &&
             !(entry_of(array, member)->flags & ENTRY_REPLACED))
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED,
                 "%s has been written to while its export went on without it; copy what you want "
                 "from it, then run gpuraid rebuild %s --wipe %s",
                 member->name, name, member->name);
    else if (member_is_occupied(array, member))
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED, OCCUPIED_ADVICE(name, member->name));
    else if (member->retired && !spare_for_move(array))
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED,
                 "%s has been replaced before: put a new disk there and run gpuraid rebuild %s, or "
                 "to use it again, run gpuraid add-spare %s %s",
                 member->name, name, name, member->name);
    else if (member->state == MEMBER_FOREIGN && !member->blank)
        CONCLUDE(
            verdict, "degraded", OUTCOME_DEGRADED,
            "check what is at the path of %s; to overwrite it, run gpuraid rebuild %s --wipe %s",
            member->name, name, member->name);
    else
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED, "run gpuraid rebuild %s", name);
    if (refuse_swaps(array, &swap))
        snprintf(verdict->advice, sizeof verdict->advice, "%s", swap.text);
}

/* Naming a member also undoes its edits, so that is advised only where nothing else works. */
static void advise_repair(const struct array *array, const struct member *member,
                          struct verdict *verdict)
{
    const char *name = array->word;

    if (is_data(array, member) && member->trust != TRUST_CLEAN &&
        array->tally.unreadable[member->column])
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED,
                 "%s has unreadable blocks: take in any edits with gpuraid sync %s --changed %s, "
                 "and only then run gpuraid scrub %s --repair %s",
                 member->name, name, member->name, name, member->name);
    else
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED, "run gpuraid scrub %s --repair", name);
}

/* A spare is filled while the failing member still serves. */
static void advise_replacement(const struct array *array, const struct member *member,
                               struct verdict *verdict)
{
    const char *name = array->word;
    const struct member *vacant = NULL;

    FOR_EACH_STANDBY (array, standby)
        vacant = !vacant && standby->blank ? standby : vacant;
    if (spare_for_move(array))
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED,
                 "%s is failing; run gpuraid rebuild %s to move it to a spare", member->name, name);
    else if (vacant)
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED,
                 "%s is failing; run gpuraid rebuild %s %s %s", member->name, name, member->name,
                 vacant->name);
    else if (is_striped(array))
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED,
                 "%s is failing: list a new disk as spare%u, run gpuraid reload, and then run "
                 "gpuraid add-spare %s spare%u",
                 member->name, array->spec.spares + 1, name, array->spec.spares + 1);
    else
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED,
                 "%s is failing: replace its disk, and run gpuraid rebuild %s", member->name, name);
}

static bool lacks_room(const struct array *array, const struct member *member)
{
    return array->unsaved.text[0] && member->column == array->unsaved_column &&
           (is_damaged(array, member) || is_unknown(array, member));
}

/* One member's undecided blocks hold back another's edits in the same rows, so all are named. */
static void advise_undecided(const struct array *array, struct verdict *verdict)
{
    char names[MAX_DATA * sizeof "data128, "], undo[sizeof names] = "";
    char keep[MAX_DATA * sizeof " --changed data128"] = "";

    members_list(array, is_unknown, names, sizeof names);
    FOR_EACH_DATA (array, member) {
        if (!is_unknown(array, member))
            continue;
        snprintf(keep + strlen(keep), sizeof keep - strlen(keep), " --changed %s", member->name);
        snprintf(undo + strlen(undo), sizeof undo - strlen(undo), " %s", member->name);
    }
    CONCLUDE(
        verdict, "degraded", OUTCOME_DEGRADED,
        "if you changed %.200s, run gpuraid sync %s%s; if not, run gpuraid scrub %s --repair%s",
        names, array->word, keep, array->word, undo);
}

/* A row with an undecided block takes in nothing, so that is settled first. */
static void advise_lost(const struct array *array, const struct member *member,
                        struct verdict *verdict)
{
    const struct member *other = first(array, is_unknown);
    const char *name = array->word;
    char release[sizeof array->word + 64] = "";

    if (other && other != member) {
        CONCLUDE(
            verdict, "degraded", OUTCOME_LOST,
            "%s differs in rows that %s needs. If you can undo that, do so, and run gpuraid scrub "
            "%s --repair; to keep it, run gpuraid sync %s --changed %s",
            other->name, member->name, name, name, other->name);
        return;
    }
    if (member->write_protected)
        snprintf(release, sizeof release, " after gpuraid release %s %s", name, member->name);
    CONCLUDE(verdict, "degraded", OUTCOME_LOST,
             "if a member has come back, run gpuraid scrub %s --repair. Restore what is still "
             "lost from a backup%s, then run gpuraid sync %s --changed %s; add --accept-lost to "
             "keep those ranges as they are, as when no file is in them any more",
             name, release, name, member->name);
}

static bool has_split_edit(const struct array *array, const struct member *member)
{
    return member->split_edit[0] && is_unknown(array, member);
}

static bool lacks_parity(const struct array *array, const struct member *member)
{
    return is_uncovered(array, member) && outgrows_parity(array, member);
}

static void advise_larger_export(const struct array *array, const struct member *member,
                                 struct verdict *verdict)
{
    bool in_use = is_uncovered(array, member);

    CONCLUDE(verdict, in_use ? "unsynced" : "healthy", in_use ? OUTCOME_UNSYNCED : OUTCOME_OK,
             "only the first %" PRIu64 " bytes of %s are protected and exported; to use the rest, "
             "%sunmount the exports, set export = no, run gpuraid reload, and run gpuraid sync %s "
             "--changed %s; then set export = yes again",
             entry_of(array, member)->size, member->name,
             outgrows_parity(array, member) ? "first move the parity to larger disks, then " : "",
             array->word, member->name);
}

static void judge_labelled(const struct array *array, struct verdict *verdict)
{
    const char *name = array->word;
    const struct member *member;

    if ((member = first(array, lacks_filesystem) ?: first(array, is_gone) ?: first(array, is_stranger) ?: first(array, is_out))) {
        judge_out(array, member, verdict);
    } else if ((member = first(array, has_split_edit))) {
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED, SPLIT_EDIT_ADVICE(name, member));
    } else if (tally_lost_bytes(array, &array->tally) && (is_striped(array) || array->volume)) {
        CONCLUDE(verdict, "degraded", OUTCOME_LOST,
                 "write the lost ranges anew, through the export");
    } else if ((member = first(array, has_lost))) {
        advise_lost(array, member, verdict);
    } else if ((member = first(array, is_rewritten)) && member->state != MEMBER_OK) {
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED,
                 KEEP_OR_UNDO(name, member->name, "been rewritten"));
    } else if ((member = first(array, lacks_room))) {
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED,
                 "a repair of %s cannot save what it would overwrite: %.2000s. Then repeat the "
                 "repair",
                 member->name, array->unsaved.text);
    } else if (first(array, is_unknown)) {
        advise_undecided(array, verdict);
    } else if ((member = first(array, member_is_failing))) {
        advise_replacement(array, member, verdict);
    } else if ((member = first(array, is_damaged))) {
        advise_repair(array, member, verdict);
    } else if ((member = first(array, twin_is_amiss))) {
        *verdict = (struct verdict){.state = "degraded", .outcome = OUTCOME_DEGRADED};
        twins_advise(array, member, verdict->advice, sizeof verdict->advice);
    } else if ((member = first(array, is_rewritten))) {
        CONCLUDE(verdict, "unsynced", OUTCOME_UNSYNCED,
                 KEEP_OR_UNDO(name, member->name, "been rewritten"));
    } else if ((member = first(array, is_shrunk))) {
        CONCLUDE(verdict, "unsynced", OUTCOME_UNSYNCED, KEEP_OR_UNDO(name, member->name, "shrunk"));
    } else if ((member = first(array, is_grown_copy))) {
        CONCLUDE(verdict, "unsynced", OUTCOME_UNSYNCED,
                 KEEP_OR_UNDO(name, member->name, "a new path and a larger size"));
    } else if (array->spec.export && array->label->last_sync &&
               (member = first(array, is_changed))) {
        CONCLUDE(verdict, "unsynced", OUTCOME_UNSYNCED,
                 KEEP_OR_UNDO(name, member->name, "been edited"));
    } else if ((member = first(array, is_released))) {
        CONCLUDE(verdict, "unsynced", OUTCOME_UNSYNCED,
                 "%s is released; once you have changed it and unmounted it, run gpuraid sync %s",
                 member->name, name);
    } else if (first(array, is_changed) || array->tally.unsynced_rows || is_never_synced(array) ||
               array->logged || array->label->suspect_after) {
        CONCLUDE(verdict, "unsynced", OUTCOME_UNSYNCED, "run gpuraid sync %s", name);
    } else if ((member = first(array, is_partly_covered)) && array->spec.export) {
        advise_larger_export(array, first(array, is_uncovered) ?: member, verdict);
    } else if ((member = first(array, is_partly_covered))) {
        CONCLUDE(verdict, "unsynced", OUTCOME_UNSYNCED,
                 PARTLY_COVERED(name, member->name, entry_of(array, member)->size));
    } else {
        *verdict = (struct verdict){.state = "healthy", .outcome = OUTCOME_OK};
    }
    if (array->read_only && !first(array, is_data_out))
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED, READ_ONLY_ADVICE(array));
    if (verdict->outcome != OUTCOME_FAILED && tally_lost_bytes(array, &array->tally))
        verdict->outcome = OUTCOME_LOST;
}

/* Until the journal is replayed, the data members cannot be compared with their checksums. */
static bool awaits_replay(const struct array *array)
{
    return array->label->live && !array->volume && !array->locked_out && !is_striped(array);
}

/* What no job has confirmed, and so only `status` ends with. A sync that a guard stops, or will
 * stop, does not come right by itself as an ordinary edit does. */
static void add_suspicions(const struct array *array, struct verdict *verdict)
{
    const char *name = array->word;
    const struct member *member;

    if (verdict->outcome != OUTCOME_OK && verdict->outcome != OUTCOME_UNSYNCED)
        return;
    if (first(array, is_shrunk) || first(array, is_grown_copy) ||
        (first(array, is_rewritten) && array->spec.max_change < 100))
        verdict->outcome = OUTCOME_DEGRADED;
    else if ((member = first(array, lacks_parity)))
        CONCLUDE(verdict, "degraded", OUTCOME_DEGRADED,
                 "parity has no room for the last %" PRIu64
                 " bytes of %s; give each parity member that is too small a larger disk, "
                 "run gpuraid rebuild %s, and then%s run gpuraid sync %s --changed %s",
                 uncovered_bytes(array, member), member->name, name,
                 array->spec.export ? ", with export = no," : "", name, member->name);
    else if ((member = first(array, is_mounted)))
        CONCLUDE(verdict, "unsynced", array->refusal.text[0] ? OUTCOME_DEGRADED : OUTCOME_UNSYNCED,
                 "%s is mounted read-write at %s; unmount it or remount it read-only, and run "
                 "gpuraid sync %s%s%s",
                 member->name, member->mounted_at, name,
                 is_released(array, member) ? "" : " --changed ",
                 is_released(array, member) ? "" : member->name);
    else if (array->refusal.text[0])
        CONCLUDE(verdict, "unsynced", OUTCOME_DEGRADED, "the last sync was refused: %.4000s",
                 array->refusal.text);
    else if ((member = first(array, seems_overwritten)) &&
             !(entry_of(array, member)->flags & ENTRY_ACCEPTED))
        CONCLUDE(verdict, "unsynced", OUTCOME_DEGRADED,
                 KEEP_OR_UNDO(name, member->name, "changed in most of its samples"));
    else if (verdict->outcome == OUTCOME_OK && awaits_replay(array))
        CONCLUDE(verdict, "unsynced", OUTCOME_UNSYNCED,
                 "%s was not stopped cleanly, so an edit to a member would not show yet; start the "
                 "daemon, or run gpuraid sync %s",
                 array->spec.name, name);
    else if (verdict->outcome == OUTCOME_OK && !array->spec.export &&
             (member = first(array, was_mounted)))
        CONCLUDE(verdict, "unsynced", OUTCOME_UNSYNCED,
                 "%s has been mounted read-write, or written to; run gpuraid sync %s --changed %s",
                 member->name, name, member->name);
    else if (verdict->outcome == OUTCOME_OK &&
             (member = first(array, was_mounted) ?: first(array, differs_in_samples)))
        CONCLUDE(verdict, "unsynced", OUTCOME_UNSYNCED, UNKNOWN_ADVICE(name, member->name));
    else if (verdict->outcome == OUTCOME_OK && (member = first(array, had_writer)))
        CONCLUDE(verdict, "unsynced", OUTCOME_UNSYNCED,
                 "once nothing has %s open for writing, run gpuraid sync %s", member->name, name);
    else if (verdict->outcome == OUTCOME_OK && (member = first(array, is_another_device)))
        CONCLUDE(verdict, "unsynced", OUTCOME_UNSYNCED,
                 "%s is not the disk of the last sync; run gpuraid sync %s to compare it",
                 member->name, name);
    else if (verdict->outcome == OUTCOME_OK && first(array, is_touched_since_scrub))
        CONCLUDE(verdict, "unsynced", OUTCOME_UNSYNCED, "run gpuraid sync %s", name);
}

/* Which rows an edit touched is not known before a sync, so each edited member counts as one. */
unsigned tolerated_losses(const struct array *array)
{
    unsigned lacking = MAX(array->tally.worst_row, members_out(array) + members_unreliable(array));

    if (!array->label || is_never_synced(array) || first(array, is_uncovered))
        return 0;
    FOR_EACH_DATA (array, member)
        lacking += is_ahead_of_parity(array, member);
    return array->m - MIN(lacking, array->m);
}

void verdict_reach(const struct array *array, struct verdict *verdict)
{
    if (array->label)
        judge_labelled(array, verdict);
    else
        judge_unlabelled(array, verdict);
    /* Another process's lock says nothing against an array, unless this one should serve it. */
    if (array->halted && array->label && array->locked_out && !array->served)
        snprintf(verdict->advice, sizeof verdict->advice, "%s", array->fault.text);
    else if (array->halted)
        CONCLUDE(verdict, "failed", array->fault.outcome, "%s", array->fault.text);
    verdict->confirmed = verdict->outcome;
    if (array->label)
        add_suspicions(array, verdict);
}
