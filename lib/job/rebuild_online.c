/* The policy of an online rebuild. A member takes all new writes at once, and is then filled in.
 * One that was only away catches up on the transactions that it has missed. */
#include "job/move.h"
#include "job/rebuild.h"
#include "layout/geometry.h"
#include "membership/health.h"
#include "membership/listed.h"
#include "membership/member.h"
#include "membership/quorum.h"
#include "membership/transitions.h"
#include "policy/doubt.h"
#include "policy/ends.h"
#include "policy/seen.h"

static bool is_named(const struct job *job, const struct member *member)
{
    return job->request.named[member->path] || job->request.wipe[member->path];
}

static const struct member *first_standby(const struct rebuild *rebuild, bool any_named)
{
    FOR_EACH_STANDBY (rebuild->array, standby)
        if (any_named ? is_named(rebuild->job, standby)
                      : standby->spare && standby_is_free(rebuild->array, standby))
            return standby;
    FOR_EACH_STANDBY (rebuild->array, standby)
        if (!any_named && standby->blank && standby_is_free(rebuild->array, standby))
            return standby;
    return NULL;
}

/* With names, a standby path that is named. Without, a spare or else a blank standby, if its own
 * path will not do. */
static void find_stand_in(struct rebuild *rebuild, const struct member *member, bool any_named)
{
    bool will_do = member->labelled || member->blank || member->spare;

    if (member->serving || is_named(rebuild->job, member) || (!any_named && will_do))
        return;
    rebuild->replaced[member->index] = first_standby(rebuild, any_named);
    if (rebuild->replaced[member->index])
        members_swap(rebuild->array, member, rebuild->replaced[member->index]);
}

static void add_disks(struct rebuild *rebuild, const struct member *member)
{
    const struct array *array = rebuild->array;
    const struct label *label = array->label;
    const struct entry *entry = entry_of(array, member);
    uint64_t rows = geometry_rows(label);

    if (member->metadev && !member->active)
        targets_add(&rebuild->targets, member, member->metadev,
                    array->layout->interchangeable ? geometry_metadev_bytes(label, entry)
                                                   : geometry_metadev_need(label, entry, rows))
            ->own = member->labelled || member->spare || has_torn_first_label(array, member);
    if (member->disk != member->metadev)
        targets_add(&rebuild->targets, member, member->disk,
                    is_bare_data(array, member) ? entry->size : rows * label->block_size)
            ->own = member->identified;
}

static bool list_targets(struct rebuild *rebuild)
{
    bool any_named = rebuild->job->unattended;
    bool any = false;

    FOR_EACH_PATH (rebuild->array, member)
        any_named |= is_named(rebuild->job, member);
    FOR_EACH_MEMBER (rebuild->array, member) {
        if (member->state == MEMBER_OK)
            continue;
        find_stand_in(rebuild, member, any_named);
        if (any_named && !is_named(rebuild->job, member))
            continue;
        any = rebuild->refill.target[member->index] = true;
        rebuild->serves[member->index] = member->serving;
        if (!member->serving)
            add_disks(rebuild, member);
    }
    return any;
}

/* What the rebuild may overwrite. A member's own disk gets neither flag: a data member's bytes are
 * then saved first. So does a half-built one that has missed writes, as its blocks are old. */
static uint32_t licence(const struct rebuild *rebuild, const struct member *member)
{
    const struct array *array = rebuild->array;
    bool own = member->identified || (!member->blank && member_is_noted_target(array, member));
    uint32_t flags = entry_of(array, member)->flags;
    /* The rest of a half-built disk, if that is known to have held something else. */
    bool was_in_use =
        flags & ENTRY_REPLACED && (flags & ENTRY_WIPED || member_is_occupied(array, member));
    const struct target *target = targets_find(&rebuild->targets, member);
    /* It needs no licence that could lapse. */
    bool known_blank = is_bare_data(array, member) && target->blank && !target->sampled;

    if (rebuild->job->request.wipe[member->path] && !known_blank)
        return own && !was_in_use && !rebuild->job->request.no_save ? 0 : ENTRY_WIPED;
    if (is_bare_data(array, member) ? !member->identified : member->sampled || target->sampled)
        return ENTRY_GUARDED | (is_bare_data(array, member) ? 0 : ENTRY_SAMPLED);
    return flags & (ENTRY_WIPED | (member->identified ? ENTRY_SAMPLED : 0));
}

static struct rebuild_terms terms(const struct rebuild *rebuild, const struct member *member)
{
    const struct array *array = rebuild->array;
    const struct entry *entry = entry_of(array, member);
    bool same_metadev =
        member->metadev == member->disk && member->labelled && !member->bad_labels &&
        member->disk->info.stamp.size >= geometry_metadev_bytes(array->label, entry);
    struct rebuild_terms terms = {
        .guards = licence(rebuild, member),
        .replaced = is_bare_data(array, member) && !member->identified,
        .new_disk = !member_is_noted_target(array, member) || !member->identified,
        .lays_out = member->metadev && !member->active && !array->layout->interchangeable &&
                    !(same_metadev && member->has_txns),
    };

    /* Another disk has none of the writes, and on an edited one they explain no difference. */
    if (is_bare_data(array, member))
        terms.missed_after =
            terms.replaced || rebuild->job->request.wipe[member->path] ? 0 : entry->missed_after;
    else if (same_metadev)
        terms.missed_after = MIN(entry->missed_after, member->has_txns);
    terms.cleared = !same_metadev || !terms.missed_after;
    return terms;
}

static int finish(struct rebuild *rebuild, bool filled)
{
    struct array *array = rebuild->array;
    const bool *target = rebuild->refill.target;

    if (!filled)
        return 0;
    FOR_EACH_MEMBER (array, member) {
        const struct entry *entry = entry_of(array, member);

        if (!target[member->index])
            continue;
        if (entry->flags & ENTRY_REPLACED && entry->flags & ENTRY_OUTGROWN) {
            ranges_add(&rebuild->job->lost[member->index], entry->size, entry->stamp.size);
            member_change(array, member, ON_FULL_COVER);
        }
        member_end_rebuild(array, member);
    }
    for (unsigned c = 0; c < array->first_metadev; c++) {
        if (!target[c])
            continue;
        ends_scan(array, c);
        doubt_note_compared(array, c, guarded_of(array, c)->verified, 0,
                            rebuild->job->counts.unknown[c]);
    }
    if (!members_out(array))
        seen_note_compared(array);
    return 0;
}

/* --wipe on a member in service lets first writes overwrite whatever lies between its samples, and
 * a rebuild that has begun whatever it has yet to reach. */
static bool lift_guards(struct job *job)
{
    bool any = false;

    FOR_EACH_MEMBER (job->array, member) {
        uint32_t flags = entry_of(job->array, member)->flags;

        if (!job->request.wipe[member->path])
            continue;
        if (member->state == MEMBER_OK && flags & ENTRY_SAMPLED) {
            member_change(job->array, member, ON_GUARD_LIFTED);
            any = true;
        } else if (member->state == MEMBER_REBUILDING && member->serving) {
            if (flags & ENTRY_GUARDED)
                member_change(job->array, member, ON_WIPE_ALLOWED);
            if (job->request.no_save)
                member_change(job->array, member, ON_SAVING_WAIVED);
        }
    }
    return any;
}

/* With no member out, a failing one is moved; a sound one only if a standby is named with it. */
static int move_or_warn(struct rebuild *rebuild)
{
    struct job *job = rebuild->job;
    struct array *array = rebuild->array;
    const struct member *standby = first_standby(rebuild, true), *named = NULL, *failing = NULL;

    FOR_EACH_MEMBER (array, member) {
        if (named && standby && is_named(job, member))
            return job_fail(job, "name one member to move to %s, not several", standby->name);
        named = named || !is_named(job, member) ? named : member;
        if (!failing && member_is_failing(array, member))
            failing = member;
    }

    const struct member *source = named ?: failing;

    if (source && !standby && !job->unattended && member_is_failing(array, source))
        standby = spare_for_move(array);
    if (source && standby && !members_out(array))
        return move_run(job, source, standby);
    return rebuild_nothing(job, members_out(array) ? "that was named " : "");
}

static int refuse_for_edit(struct job *job, const struct member *member)
{
    return job_refuse(job, ADVISE_COPY_THEN_WIPE, member,
                      "%s has been written to while its export went on without it", member->name);
}

static int refuse_occupied(struct job *job, const struct member *member)
{
    if (!member_is_occupied(job->array, member) || job->request.wipe[member->path])
        return 0;
    return member_is_occupied_by_edit(job->array, member)
               ? refuse_for_edit(job, member)
               : job_refuse(job, ADVISE_OCCUPIED, member, "");
}

/* A catch-up would undo an edit, and a block device has no mtime to show one. */
static int refuse_edited(struct job *job, const struct member *member)
{
    struct array *array = job->array;
    const struct entry *entry = entry_of(array, member);

    if (!is_bare_data(array, member) || member->serving)
        return 0;
    guarded_of(array, member->index)->catching_up = false;
    if (!member->identified || member->disk->info.can.keep_mtime || entry->flags & ENTRY_REPLACED ||
        job->request.wipe[member->path] || !ends_show_edit(array, member))
        return 0;
    member_change(array, member, ON_FOREIGN_BYTES);
    labels_commit(array);
    return refuse_for_edit(job, member);
}

static int refuse_unwanted(struct rebuild *rebuild)
{
    FOR_EACH_MEMBER (rebuild->array, member)
        if (rebuild->refill.target[member->index] &&
            (job_refuse_displaced(rebuild->job, member) || refuse_occupied(rebuild->job, member) ||
             refuse_edited(rebuild->job, member)))
            return -1;
    return 0;
}

static int choose(struct rebuild *rebuild)
{
    if (!list_targets(rebuild))
        return lift_guards(rebuild->job) ? 0 : move_or_warn(rebuild);
    if (!refuse_unwanted(rebuild) && !targets_check(&rebuild->targets) &&
        !targets_make(&rebuild->targets)) {
        lift_guards(rebuild->job);
        return 0;
    }
    FOR_EACH_MEMBER (rebuild->array, member)
        if (rebuild->replaced[member->index])
            members_swap(rebuild->array, member, rebuild->replaced[member->index]);
    return -1;
}

const struct rebuild_policy online_rebuild = {choose, terms, finish};
