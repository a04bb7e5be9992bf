/* The policy of an offline rebuild. A target may be a disk with edits on it, and those are
 * saved. */
#include "job/rebuild.h"
#include "job/steps.h"
#include "layout/geometry.h"
#include "membership/health.h"
#include "membership/label_notes.h"
#include "membership/member.h"
#include "membership/transitions.h"
#include "policy/stamps.h"

/* One that has shrunk or been rewritten may be as its owner wants it, so it must not hold up the
 * rebuild of others. */
static bool needs_rebuild(const struct array *array, const struct member *member)
{
    if (array->view->read_only && !is_bare_data(array, member))
        return false;
    if (members_out(array))
        return member_is_out(member);
    return member->rewritten || (is_bare_data(array, member) && array->label->recorded_rows &&
                                 member->stamp.size < entry_of(array, member)->size);
}

static void add_data(struct rebuild *rebuild, const struct member *member)
{
    if (member->state == MEMBER_FAILED && member->identified &&
        !member_missed_writes(rebuild->array, member) &&
        !rebuild->job->request.wipe[member->index]) {
        rebuild->readmits[member->index] = true;
        return;
    }
    rebuild->refill.target[member->index] = true;
    tally_lose_uncovered(rebuild->array, member, rebuild->job->lost);

    const struct entry *entry = entry_of(rebuild->array, member);
    struct target *target = targets_add(&rebuild->targets, member, member->disk, entry->size);

    target->own = member->state == MEMBER_REBUILDING;
    target->check_tail = target->own && entry->flags & ENTRY_GUARDED &&
                         member->disk->info.can.keep_mtime &&
                         !rebuild->job->request.wipe[member->index];
}

static void add_parity(struct rebuild *rebuild, const struct member *member)
{
    const struct label *label = rebuild->array->label;
    uint64_t rows = geometry_rows(label);

    rebuild->refill.target[member->index] = true;
    targets_add(&rebuild->targets, member, member->metadev,
                geometry_metadev_need(label, entry_of(rebuild->array, member), rows))
        ->own = member->labelled || member->spare || has_torn_first_label(rebuild->array, member);
    if (member->disk != member->metadev)
        targets_add(&rebuild->targets, member, member->disk, rows * label->block_size)->own =
            member->identified;
}

static void list_targets(struct rebuild *rebuild)
{
    const struct job_request *request = &rebuild->job->request;
    bool any_named =
        rebuild->job->unattended || memchr(request->named, true, sizeof request->named) != NULL;

    FOR_EACH_MEMBER (rebuild->array, member) {
        if (!request->named[member->index] && !request->wipe[member->index] &&
            (any_named || !needs_rebuild(rebuild->array, member)))
            continue;
        if (is_bare_data(rebuild->array, member))
            add_data(rebuild, member);
        else
            add_parity(rebuild, member);
    }
}

/* With --wipe on each member that is gone, the operator has said that none will return. One that
 * holds something unrecognised need not be given up: checksums decide which of its blocks count. */
static int check_absences(struct rebuild *rebuild)
{
    const bool *wipe = rebuild->job->request.wipe;
    bool given_up = memchr(wipe, true, rebuild->array->columns) != NULL;

    FOR_EACH_MEMBER (rebuild->array, member)
        given_up &= !member_is_absent(rebuild->array, member) || wipe[member->index] ||
                    (member->readable && !member->blank && !rebuild->refill.target[member->index]);
    return given_up || only_half_built_are_absent(rebuild->array)
               ? 0
               : job_refuse_absences(rebuild->job);
}

/* A device keeps its serial number across a reboot, but not its device number. */
static bool is_as_stamped(const struct member *member, const struct stamp *stamp)
{
    return member->stamp.birth == stamp->birth &&
           (member->stamp.inode == stamp->inode ||
            (member->disk->info.can.renumber && stamp->birth));
}

/* Whether the member has been on this very disk, or on one that this is a copy of. */
static bool is_its_own_disk(const struct array *array, const struct member *member)
{
    const struct entry *entry = entry_of(array, member);

    if (!is_bare_data(array, member))
        return member->metadev == member->disk ? member->labelled : member->identified;
    return member->readable &&
           (member->identified || is_as_stamped(member, &entry->stamp) ||
            (entry->state == ENTRY_REBUILDING && member_is_noted_target(array, member)));
}

/* Many programs edit a file by renaming a new one over it. */
static bool may_hold_edits(const struct array *array, const struct member *member)
{
    return is_its_own_disk(array, member) ||
           (member->disk->info.can.keep_mtime &&
            strcmp(member->disk->path, entry_of(array, member)->path) == 0);
}

/* A stranger's disk that is named with --wipe holds no edits of this member, and a blank one may
 * still be written to before the rebuild is through. */
static uint32_t data_licence(const struct rebuild *rebuild, const struct member *member)
{
    const struct job_request *request = &rebuild->job->request;
    const struct target *target = targets_find(&rebuild->targets, member);
    const struct entry *entry = entry_of(rebuild->array, member);
    uint32_t before =
        member->state == MEMBER_REBUILDING ? entry->flags & ENTRY_LICENCE : ENTRY_GUARDED;
    bool lapsed = before == ENTRY_WIPED && member_wipe_has_lapsed(rebuild->array, member);

    if (!request->wipe[member->index] && before)
        return lapsed && !request->no_save ? 0 : before;
    if (target->blank)
        return target->sampled ? ENTRY_WIPED : ENTRY_GUARDED;
    return before == ENTRY_WIPED || request->no_save || !may_hold_edits(rebuild->array, member)
               ? ENTRY_WIPED
               : 0;
}

/* A half-built metadata device goes on only if it has missed no write of the labels since. */
static uint64_t resumed_rows(const struct array *array, const struct member *member)
{
    uint64_t rows = member->disk == member->metadev ? entry_of(array, member)->rebuilt_rows
                                                    : member->rebuilt_rows;

    if (member->state != MEMBER_REBUILDING ||
        (member->metadev && !member->active && !member->current))
        return 0;
    return MIN(rows, array->label->recorded_rows);
}

static struct rebuild_terms terms(const struct rebuild *rebuild, const struct member *member)
{
    const struct array *array = rebuild->array;
    struct rebuild_terms terms = {.first_row = resumed_rows(array, member),
                                  .new_disk = !is_its_own_disk(array, member)};

    if (is_bare_data(array, member)) {
        terms.guards = data_licence(rebuild, member);
        terms.replaced = true;
        return terms;
    }
    terms.guards = entry_of(array, member)->flags & (ENTRY_LICENCE | ENTRY_SAMPLED);
    if (terms.new_disk || rebuild->job->request.wipe[member->index])
        terms.guards &= ENTRY_WIPED;
    if (targets_find(&rebuild->targets, member)->sampled)
        terms.guards |= ENTRY_SAMPLED | ENTRY_GUARDED;
    terms.lays_out = !member->active && !terms.first_row;
    /* Its own old metadata device may still have copies of the ends that no other has. */
    terms.keeps_copies = !member->active && member->labelled;
    return terms;
}

/* It comes before the labels hear of the rebuild, so with no room all stays as it was. */
static int save_edits(struct rebuild *rebuild)
{
    struct job *job = rebuild->job;
    struct array *array = rebuild->array;

    FOR_EACH_BARE_DATA (array, member) {
        if (!rebuild->refill.target[member->index] || data_licence(rebuild, member))
            continue;
        job_accept(job);
        if (log_recover(array) ||
            save_edits_run(job, member,
                           member->state == MEMBER_REBUILDING
                               ? MIN(member->rebuilt_rows, array->label->recorded_rows)
                               : 0))
            return -1;
    }
    return 0;
}

static int finish_data(struct rebuild *rebuild, const struct member *member)
{
    struct array *array = rebuild->array;
    const struct entry *entry = entry_of(array, member);
    int result = disk_stat(member->disk);

    if (result)
        return job_fail_write(rebuild->job, member, result);
    if (entry->flags & ENTRY_HALF_SYNCED)
        job_warn(rebuild->job,
                 "only some of the last changes to %s had been synced, so it now mixes old blocks "
                 "and new; check it before use",
                 member->name);
    member_restamp(array, member);
    member_note_size(array, member, entry->size, entry->size);
    member_end_rebuild(array, member);

    /* Our writes would hide another's, so a file is unedited only once it is read again. */
    struct stamp unproven = member->stamp;

    unproven.mtime = 0;
    member_note_stamp(array, member, unproven);
    if (member->disk->info.can.keep_mtime)
        member_change(array, member, ON_REPAIR_START);
    evidence_of(array, member)->trust = member_trust(array, member);
    member_await_mtime_tick(array, member);
    return 0;
}

/* So that a half-built file is no longer taken for ours once someone else has written to it. */
static void leave_targets(struct rebuild *rebuild)
{
    FOR_EACH_BARE_DATA (rebuild->array, member)
        if (rebuild->refill.target[member->index] && member->state == MEMBER_REBUILDING &&
            !disk_flush(member->disk) && !disk_stat(member->disk)) {
            member_restamp(rebuild->array, member);
            member_note_left(rebuild->array, member, member->stamp.mtime);
            member_await_mtime_tick(rebuild->array, member);
        }
}

/* A data file has been read again for its stamp, and needs marks only if that found it changed. */
static int read_back(struct rebuild *rebuild)
{
    const struct array *array = rebuild->array;
    bool columns[MAX_COLUMNS] = {0};

    /* No record tells of the lost blocks then, so they would pass for dropped writes. */
    if (array->view->read_only)
        return 0;
    FOR_EACH_MEMBER (array, member)
        columns[member->index] =
            rebuild->refill.target[member->index] && member->state == MEMBER_OK &&
            (!is_bare_data(array, member) || !member->disk->info.can.keep_mtime ||
             entry_of(array, member)->flags & ENTRY_REPAIRING);
    return read_back_run(rebuild->job, columns, rebuild->refill.pass.first);
}

static int finish(struct rebuild *rebuild, bool filled)
{
    if (!filled) {
        leave_targets(rebuild);
        return 0;
    }
    FOR_EACH_MEMBER (rebuild->array, member) {
        if (!rebuild->refill.target[member->index])
            continue;
        if (is_bare_data(rebuild->array, member) && finish_data(rebuild, member))
            return -1;
        if (member->active && entry_of(rebuild->array, member)->state == ENTRY_REBUILDING)
            member_end_rebuild(rebuild->array, member);
    }
    return renew_repaired_stamps(rebuild->job) ?: read_back(rebuild);
}

/* It may have been edited since, so it is scrubbed rather than overwritten. */
int rebuild_readmit(struct rebuild *rebuild)
{
    struct job *job = rebuild->job;

    FOR_EACH_BARE_DATA (rebuild->array, member)
        if (rebuild->readmits[member->index] && member->readable)
            member_change(rebuild->array, member, ON_PRESUMPTION);
    job->request.repair = true;
    memset(job->request.named, false, sizeof job->request.named);
    if (scrub_check(job, 0))
        return -1;
    FOR_EACH_BARE_DATA (rebuild->array, member)
        if (rebuild->readmits[member->index] && member->readable)
            member_change(rebuild->array, member, ON_READMISSION);
    return repair_run(job);
}

static int choose(struct rebuild *rebuild)
{
    struct job *job = rebuild->job;

    if (job_refuse_swaps(job))
        return -1;
    writers_find_all(job->array);
    list_targets(rebuild);

    bool readmits = memchr(rebuild->readmits, true, sizeof rebuild->readmits) != NULL;

    if (check_absences(rebuild) || read_only_check_targets(&rebuild->targets, readmits) ||
        targets_check(&rebuild->targets))
        return -1;
    if (!rebuild->targets.count && !readmits)
        return rebuild_nothing(job, "");
    return save_edits(rebuild) ?: targets_make(&rebuild->targets);
}

const struct rebuild_policy offline_rebuild = {choose, terms, finish};
