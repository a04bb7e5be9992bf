/* rebuild: chooses and prepares the targets, has them refilled, and puts them into service. */

#include "array/assemble.h"
#include "array/identify.h"
#include "array/member.h"
#include "array/redo.h"
#include "array/status.h"
#include "array/tally.h"
#include "job/mend.h"
#include "job/read_back.h"
#include "job/refill.h"
#include "job/salvage.h"
#include "job/scrub.h"
#include "job/target.h"
#include "job/twin_keep.h"
#include "job/writers.h"

/* What may be overwritten. With neither, it is anything, but a data member's edits are saved. */
#define LICENCE (ENTRY_GUARDED | ENTRY_WIPED)

struct rebuild {
    struct job *job;
    struct array *array;
    struct targets targets;
    struct refill refill;
    bool joins[MAX_COLUMNS]; /* its home is about to take writes */
    bool readmits[MAX_DATA]; /* was only taken out, and is still itself */
};

/* One that has shrunk or been rewritten may be as its owner wants it, so it must not hold up the
 * rebuild of others. */
static bool needs_rebuild(const struct array *array, const struct member *member)
{
    if (array->read_only && !is_data(array, member))
        return false;
    if (members_out(array))
        return member_is_out(member);
    return member->rewritten || (is_data(array, member) && array->label->recorded_rows &&
                                 member->stamp.size < entry_of(array, member)->size);
}

static void add_data(struct rebuild *rebuild, struct member *member)
{
    if (member->state == MEMBER_FAILED && member->identified &&
        !member_missed_writes(rebuild->array, member) &&
        !rebuild->job->request.wipe[member->column]) {
        rebuild->readmits[member->column] = true;
        return;
    }
    rebuild->refill.target[member->column] = true;
    tally_lose_uncovered(rebuild->array, member, rebuild->job->lost);

    const struct entry *entry = entry_of(rebuild->array, member);
    struct target *target = targets_add(&rebuild->targets, member, member->disk, entry->size);

    target->own = member->state == MEMBER_REBUILDING;
    target->check_tail = target->own && entry->flags & ENTRY_GUARDED &&
                         member->disk->info.is_file && !rebuild->job->request.wipe[member->column];
}

static void add_parity(struct rebuild *rebuild, struct member *member)
{
    const struct label *label = rebuild->array->label;
    uint64_t rows = geometry_rows(label);

    rebuild->refill.target[member->column] = true;
    targets_add(&rebuild->targets, member, member->home,
                home_need(label, entry_of(rebuild->array, member), rows))
        ->own = member->labelled || has_torn_first_label(rebuild->array, member);
    if (member->disk != member->home)
        targets_add(&rebuild->targets, member, member->disk, rows * label->block_size)->own =
            member->identified;
}

static void choose(struct rebuild *rebuild)
{
    const struct job_request *request = &rebuild->job->request;
    bool any_named =
        rebuild->job->unattended || memchr(request->named, true, sizeof request->named) != NULL;

    FOR_EACH_MEMBER (rebuild->array, member) {
        if (!request->named[member->column] && !request->wipe[member->column] &&
            (any_named || !needs_rebuild(rebuild->array, member)))
            continue;
        if (is_data(rebuild->array, member))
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
        given_up &= !member_is_absent(rebuild->array, member) || wipe[member->column] ||
                    (member->readable && !member->blank && !rebuild->refill.target[member->column]);
    return given_up || only_half_built_are_absent(rebuild->array)
               ? 0
               : job_refuse_absences(rebuild->job);
}

/* A device keeps its serial number across a reboot, but not its device number. */
static bool is_as_stamped(const struct member *member, const struct stamp *stamp)
{
    return member->stamp.birth == stamp->birth &&
           (member->stamp.inode == stamp->inode || (!member->disk->info.is_file && stamp->birth));
}

/* Whether the member has been on this very disk, or on one that this is a copy of. */
static bool is_its_own_disk(const struct array *array, const struct member *member)
{
    const struct entry *entry = entry_of(array, member);

    if (!is_data(array, member))
        return member->home == member->disk ? member->labelled : member->identified;
    return member->readable &&
           (member->identified || is_as_stamped(member, &entry->stamp) ||
            (entry->state == ENTRY_REBUILDING && member_is_noted_target(array, member)));
}

/* Many programs edit a file by renaming a new one over it. */
static bool may_hold_edits(const struct array *array, const struct member *member)
{
    return is_its_own_disk(array, member) ||
           (member->disk->info.is_file &&
            strcmp(member->disk->path, entry_of(array, member)->path) == 0);
}

/* A stranger's disk that is named with --wipe holds no edits of this member, and a blank one may
 * still be written to before the rebuild is through. */
static uint32_t data_licence(const struct rebuild *rebuild, const struct member *member)
{
    const struct job_request *request = &rebuild->job->request;
    const struct target *target = targets_find(&rebuild->targets, member);
    const struct entry *entry = entry_of(rebuild->array, member);
    uint32_t before = member->state == MEMBER_REBUILDING ? entry->flags & LICENCE : ENTRY_GUARDED;
    /* A rebuild that was killed has left no mtime to show that nobody wrote to the file since. */
    bool lapsed = before == ENTRY_WIPED && member->disk->info.is_file && !entry->left_mtime;

    if (!request->wipe[member->column] && before)
        return lapsed && !request->no_save ? 0 : before;
    if (target->blank)
        return target->sampled ? ENTRY_WIPED : ENTRY_GUARDED;
    return before == ENTRY_WIPED || request->no_save || !may_hold_edits(rebuild->array, member)
               ? ENTRY_WIPED
               : 0;
}

static uint32_t flags_for_target(const struct rebuild *rebuild, const struct member *member)
{
    const struct array *array = rebuild->array;
    uint32_t flags = entry_of(array, member)->flags;
    bool own = is_its_own_disk(array, member);

    if (!own)
        flags &= ~ENTRY_FAILING;
    if (is_data(array, member))
        return (flags & ~LICENCE) | ENTRY_REPLACED | data_licence(rebuild, member);
    if (!own || rebuild->job->request.wipe[member->column])
        flags &= ~(ENTRY_SAMPLED | ENTRY_GUARDED);
    if (targets_find(&rebuild->targets, member)->sampled)
        flags |= ENTRY_SAMPLED | ENTRY_GUARDED;
    return flags;
}

/* It comes before the labels hear of the rebuild, so with no room all stays as it was. */
static int save_edits(struct rebuild *rebuild)
{
    struct job *job = rebuild->job;
    struct array *array = rebuild->array;

    FOR_EACH_DATA (array, member) {
        if (!rebuild->refill.target[member->column] || data_licence(rebuild, member))
            continue;
        job_accept(job);
        if ((array->logged && assemble_begin_writes(array)) ||
            salvage_run(job, member, member->state == MEMBER_REBUILDING ? member->rebuilt_rows : 0))
            return -1;
    }
    return 0;
}

static int start_parity(struct rebuild *rebuild, struct member *member, bool resumes)
{
    struct array *array = rebuild->array;
    struct entry *entry = entry_of(array, member);

    if (member->disk == member->home)
        member->rebuilt_rows = MIN(entry->rebuilt_rows, array->label->recorded_rows);
    if (!resumes || !(member->active || member->current))
        member->rebuilt_rows = 0;
    if (member->active)
        return 0;

    /* Its own old home may still have copies of the ends that no other has. */
    struct home_copies area = {.offset = entry->copies.offset, .slots = entry->copies.slots};

    if (!member->rebuilt_rows)
        place_home(array->label, entry, member->home, geometry_rows(array->label));
    if (member->labelled)
        entry->copies = area;

    int result = redo_erase(array, member->home);

    if (result)
        return job_fail_write(rebuild->job, member, result);
    entry->flags &= ~ENTRY_BAD_RECORDS;
    rebuild->joins[member->column] = rebuild->refill.new_home = true;
    return 0;
}

/* The label says "rebuilding" before a data member has its size, or its zeros could pass for it. */
static int start(struct rebuild *rebuild)
{
    struct array *array = rebuild->array;

    FOR_EACH_MEMBER (array, member) {
        struct entry *entry = entry_of(array, member);
        bool resumes = member->state == MEMBER_REBUILDING;

        if (!rebuild->refill.target[member->column])
            continue;
        entry->flags = flags_for_target(rebuild, member);
        if (!is_data(array, member) && start_parity(rebuild, member, resumes))
            return -1;
        entry->missed_after = 0;
        entry->state = ENTRY_REBUILDING;
        entry->rebuilt_rows = resumes ? member->rebuilt_rows : 0;
        member->readable = member->identified = true;
        member->rewritten = false;
        member_set_rebuilding(member);
        member_note_paths(array, member);
        member_note_target(array, member);
    }
    /* The homes that are there hear of a new one before it is written to. */
    if (rebuild->refill.new_home && labels_commit(array))
        return -1;
    FOR_EACH_PARITY (array, member)
        if (rebuild->joins[member->column])
            member->active = member->labelled = true;
    if (labels_advance(array))
        return -1;
    status_publish(array);
    FOR_EACH_DATA (array, member) {
        const struct disk_info *info = &member->disk->info;
        int result = 0;

        if (!rebuild->refill.target[member->column] || !info->is_file)
            continue;
        rebuild->refill.empty[member->column] = info->stamp.size == 0;
        if (array->read_only) /* it stays short, and one that is not short is blank */
            result = info->stamp.size >= member->extent ? disk_truncate(member->disk, 0) : 0;
        else if (info->stamp.size != member->extent)
            result = disk_truncate(member->disk, member->extent);
        if (!result)
            result = disk_stat(member->disk);
        if (result)
            return job_fail_write(rebuild->job, member, result);
    }
    return 0;
}

static int finish_member(struct rebuild *rebuild, struct member *member)
{
    struct array *array = rebuild->array;
    struct entry *entry = entry_of(array, member);

    if (is_data(array, member)) {
        int result = disk_stat(member->disk);

        if (result)
            return job_fail_write(rebuild->job, member, result);
        entry->stamp = member->stamp = member->disk->info.stamp;
        entry->synced_size = entry->size;
        if (entry->flags & ENTRY_HALF_SYNCED)
            job_warn(rebuild->job,
                     "only some of the last changes to %s had been synced, so it now mixes old "
                     "blocks and new; check it before use",
                     member->name);

        /* Our writes would hide another's, so a file is unedited only once it is read again. */
        entry->flags = (entry->flags & (ENTRY_FAILING | ENTRY_GAPS)) |
                       (member->disk->info.is_file ? ENTRY_MENDING : 0);
        entry->stamp.mtime = 0;
        member->trust = member_trust(array, member);
        member_settle(array, member);
    } else if (member->active && entry->state == ENTRY_REBUILDING) {
        entry->flags =
            (entry->flags & ~(ENTRY_MISSED_WRITES | LICENCE)) | ENTRY_HOLDS_RECORDS | ENTRY_WRITTEN;
    } else {
        return 0;
    }
    entry->state = ENTRY_OK;
    entry->rebuilt_rows = 0;
    member->state = MEMBER_OK;
    return 0;
}

/* So that a half-built file is no longer taken for ours once someone else has written to it. */
static void leave_targets(struct rebuild *rebuild)
{
    FOR_EACH_DATA (rebuild->array, member)
        if (rebuild->refill.target[member->column] && member->state == MEMBER_REBUILDING &&
            !disk_flush(member->disk) && !disk_stat(member->disk)) {
            member->stamp = member->disk->info.stamp;
            entry_of(rebuild->array, member)->left_mtime = member->stamp.mtime;
            member_settle(rebuild->array, member);
        }
}

/* A data file has been read again for its stamp, and needs marks only if that found it changed. */
static int read_back(struct rebuild *rebuild)
{
    const struct array *array = rebuild->array;
    bool columns[MAX_COLUMNS] = {0};

    /* No record tells of the lost blocks then, so they would pass for dropped writes. */
    if (array->read_only)
        return 0;
    FOR_EACH_MEMBER (array, member)
        columns[member->column] = rebuild->refill.target[member->column] &&
                                  member->state == MEMBER_OK &&
                                  (!is_data(array, member) || !member->disk->info.is_file ||
                                   entry_of(array, member)->flags & ENTRY_MENDING);
    return read_back_run(rebuild->job, columns, rebuild->refill.pass.first);
}

static int restore(struct rebuild *rebuild)
{
    if (targets_clear(&rebuild->targets) || start(rebuild))
        return -1;
    if (refill_run(&rebuild->refill, rebuild->job)) {
        leave_targets(rebuild);
        return -1;
    }
    FOR_EACH_MEMBER (rebuild->array, member)
        if (rebuild->refill.target[member->column] && finish_member(rebuild, member))
            return -1;
    return renew_mended_stamps(rebuild->job) ?: read_back(rebuild);
}

/* It may have been edited since, so it is scrubbed rather than overwritten. */
static int readmit(struct rebuild *rebuild)
{
    struct job *job = rebuild->job;

    FOR_EACH_DATA (rebuild->array, member)
        if (rebuild->readmits[member->column] && member->readable)
            member->state = MEMBER_OK;
    job->request.repair = true;
    memset(job->request.named, false, sizeof job->request.named);
    if (scrub_check(job, 0))
        return -1;
    FOR_EACH_DATA (rebuild->array, member)
        if (rebuild->readmits[member->column] && member->readable)
            entry_of(rebuild->array, member)->state = ENTRY_OK;
    return mend_run(job);
}

int run_rebuild(struct job *job)
{
    struct rebuild rebuild = {.job = job, .array = job->array, .targets = {.job = job}};
    struct error error;

    if (refuse_swaps(job->array, &error))
        return job_fail_with(job, &error);
    writers_find_all(job->array);
    choose(&rebuild);

    bool readmits = memchr(rebuild.readmits, true, sizeof rebuild.readmits) != NULL;

    if (check_absences(&rebuild) || read_only_check_targets(&rebuild.targets, readmits) ||
        targets_check(&rebuild.targets))
        return -1;
    if (!rebuild.targets.count && !readmits) {
        if (!twins_need_rebuild(job->array))
            job_warn(job, "no member needs rebuilding");
        return job->unattended ? job_begin_writes(job, LABEL_JOB_REBUILD) : 0;
    }
    if (save_edits(&rebuild) || targets_make(&rebuild.targets))
        return -1;
    job_accept(job);
    if (job_begin_writes(job, LABEL_JOB_REBUILD) || (rebuild.targets.count && restore(&rebuild)))
        return -1;
    return readmits ? readmit(&rebuild) : 0;
}
