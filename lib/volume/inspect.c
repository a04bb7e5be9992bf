#include "volume/inspect.h"

#include "assembly/assemble.h"
#include "assembly/identify.h"
#include "layout/geometry.h"
#include "membership/admit.h"
#include "membership/counters.h"
#include "membership/former.h"
#include "membership/health.h"
#include "membership/label_notes.h"
#include "membership/member.h"
#include "membership/probe.h"
#include "membership/quorum.h"
#include "membership/transitions.h"
#include "policy/foreign.h"
#include "policy/online.h"
#include "policy/seen.h"

#include <errno.h>

#define SAMPLED_HALVINGS 3

struct inspection {
    struct array *array;
    struct volume *volume;
    bool thorough, wakes;
    bool stirred[MAX_COLUMNS]; /* a member with no label that is to be read */
    struct faults faults;
    struct candidate candidates[MAX_PATHS];
    int open_errors[MAX_PATHS];
    bool revisited[MAX_PATHS];
};

/* An open file goes on working after it has been deleted or replaced. */
static int check_path(struct disk *disk, bool *grown)
{
    struct disk_info now;
    int result = disk_look(disk, &now);

    if (result)
        return is_host_error(result) ? 0 : result;
    if (!same_disk(&now, &disk->info))
        return -ESTALE;
    *grown = now.stamp.size > disk->info.stamp.size;
    return now.stamp.size >= disk->info.stamp.size ? 0 : -ENODATA;
}

static bool looks_different(const struct member *member)
{
    struct disk_info now;
    const struct disk_info *then = &member->disk->info;

    return !member->readable || disk_look(member->disk, &now) || !same_disk(&now, then) ||
           now.stamp.size != then->stamp.size || now.stamp.mtime != then->stamp.mtime;
}

/* Whether anyone else may have written to a data member since this was last asked, or it may have
 * been reconnected. A file's stamp moves with our own writes too. */
static bool has_stirred(struct volume *volume, const struct member *member)
{
    const struct array *array = volume->array;
    uint64_t *last = &volume->foreign_writes[member->index], before = *last;
    struct disk_info now;

    if (disk_look_open(member->disk, &now) ||
        (!now.can.keep_mtime &&
         (!now.traffic.sequence || now.traffic.sequence != member->disk->info.traffic.sequence)))
        return true;
    *last = now.can.keep_mtime
                ? (uint64_t)now.stamp.ctime
                : now.traffic.written - array->counters->disks[member->path].written_bytes;
    return *last != before;
}

static void inspect_member(void *arg, unsigned index)
{
    struct inspection *inspection = arg;
    struct array *array = inspection->array;
    const struct member *member = &array->members[index];
    bool grown = false;

    if (member->serving && member->disk != member->metadev) {
        inspection->stirred[index] =
            inspection->thorough && (!is_bare_data(array, member) ||
                                     has_stirred(inspection->volume, member) || inspection->wakes);
        inspection->faults.blocks[index] =
            inspection->stirred[index] && !disk_answers(array, member->disk)
                ? -EIO
                : check_path(member->disk, &grown);
    }
    if (member->active)
        inspection->faults.metadev[index] = check_path(member->metadev, &grown);
    /* Its second label is no longer at its end, so a torn write of the first would leave none. */
    if (member->active && !inspection->faults.metadev[index] && grown &&
        !member_grow_metadev(array, member, 0))
        label_note_urgent(array);
    if (member->active && inspection->thorough && !inspection->faults.metadev[index] &&
        !disk_answers(array, member->metadev))
        inspection->faults.metadev[index] = member->metadev->dead ? -ETIMEDOUT : -EIO;
}

static void sample_row(struct array *array, const bool *stirred, uint64_t row)
{
    struct stripe stripe = {.array = array, .first = row, .count = 1, .access = ROWS_SHARED};

    if (!stripe_begin(&stripe) && row_is_protected(array, stripe_record(&stripe, 0))) {
        FOR_EACH_MEMBER (array, member)
            stripe_cell(&stripe, 0, member->index)->wanted =
                member->state == MEMBER_OK && stirred[member->index];
        online_fetch(&stripe);
    }
    stripe_end(&stripe);
}

/* A member with no label shows only by its blocks that it has lost its contents. A wrong one makes
 * it suspect. Each halving of the rows reaches the shorter members too. */
static void sample_unlabelled(struct array *array, const bool *stirred)
{
    uint64_t rows = geometry_rows(array->label);

    if (!array->first_metadev || !array->env->scratch || !rows)
        return;
    for (unsigned n = 1; n <= SAMPLED_HALVINGS && rows >> n; n++)
        sample_row(array, stirred, rows >> n);
    sample_row(array, stirred, 0);
}

/* The scrub that this starts finds the blocks that were written, and leaves them undecided. */
static void suspect_written(struct array *array, const bool *stirred)
{
    FOR_EACH_BARE_DATA (array, member)
        if (stirred[member->index] && member->serving && !member_is_suspect(array, member) &&
            foreign_evidence(array, member) == EVIDENCE_SURE)
            member_flag_suspect(array, member, 0);
}

static void revisit(struct inspection *inspection, const struct member *member)
{
    unsigned index = member->index;

    if (member->serving || inspection->revisited[index])
        return;
    inspection->revisited[index] = true;
    inspection->open_errors[index] =
        probe_absent(inspection->array, member, &inspection->candidates[index]);
}

static void read_absent(void *arg, unsigned index)
{
    struct inspection *inspection = arg;
    struct array *array = inspection->array;
    const struct member *member = &array->members[index];

    if (!member->serving &&
        (inspection->thorough || looks_different(member) || former_may_be_back(array, member)))
        revisit(inspection, member);
}

/* Members that come back may not come back to the same paths. */
static void sort_returned(struct inspection *inspection)
{
    struct array *array = inspection->array;

    for (unsigned index = 0; array->layout->interchangeable && index < array->paths; index++)
        for (unsigned turn = 0; turn < array->paths; turn++) {
            struct candidate held = inspection->candidates[index];
            const struct label *label = held.labels.newest;

            if (!same_array(label, array->label) || label->self == index ||
                label->self == SELF_SPARE || candidate_is_displaced(array, &held))
                break;

            const struct member *owner = &array->members[label->self];

            revisit(inspection, owner);

            const struct label *there = inspection->candidates[label->self].labels.newest;

            if (!inspection->revisited[label->self] ||
                (same_array(there, label) && there->self == label->self))
                break;
            members_swap(array, &array->members[index], owner);
            inspection->candidates[index] = inspection->candidates[owner->index];
            inspection->candidates[owner->index] = held;
        }
}

static void describe_absent(struct inspection *inspection, const struct member *member)
{
    struct array *array = inspection->array;
    struct member seen = {.index = member->index,
                          .path = member->path,
                          .disk = member->disk,
                          .metadev = member->metadev,
                          .holds = -1};

    /* Its metadata device has failed since it was passed over for reading. */
    if (member->metadev && !member->active && !inspection->candidates[member->index].disk)
        return;
    memcpy(seen.name, member->name, sizeof seen.name);
    if (member->active) {
        seen.labelled = true;
    } else if (member->metadev) {
        admit_candidate(array, &seen, &inspection->candidates[member->index]);
    }
    if (member->disk != member->metadev) {
        admit_unlabelled(array, &seen, inspection->open_errors[member->index]);
        assemble_judge_stamp(array, &seen);
        identify_member(array, &seen);
        seen.identified &= !seen.rewritten && seen.holds < 0;
        seen.rewritten = false;
    }
    draft_adopt(array, &seen);
}

void inspect_note_quiet(struct volume *volume)
{
    FOR_EACH_BARE_DATA (volume->array, member)
        if (member->serving)
            has_stirred(volume, member);
}

void inspect_members(struct volume *volume, enum depth depth)
{
    struct array *array = volume->array;
    struct inspection *inspection = NEW(struct inspection, 1);
    bool thorough = depth != DEPTH_PATHS;

    inspection->volume = volume;

    inspection->array = array;
    inspection->thorough = thorough;
    inspection->wakes = depth == DEPTH_ALL;
    parallel(array->loop, array->columns, inspect_member, inspection);
    if (!faults_fail_members(array, &inspection->faults) && !(thorough && labels_verify(array))) {
        if (thorough)
            sample_unlabelled(array, inspection->stirred);
        suspect_written(array, inspection->stirred);
        parallel(array->loop, array->paths, read_absent, inspection);
        sort_returned(inspection);
        FOR_EACH_PATH (array, member)
            if (inspection->revisited[member->index])
                describe_absent(inspection, member);
        if (thorough || members_out(array))
            seen_update(array);
    }
    for (unsigned i = 0; i < array->paths; i++)
        free(inspection->candidates[i].labels.newest);
    free(inspection);
}

void inspect_paths(struct array *array)
{
    struct inspection *inspection = NEW(struct inspection, 1);

    inspection->array = array;
    parallel(array->loop, array->columns, inspect_member, inspection);
    faults_fail_members(array, &inspection->faults);
    free(inspection);
}
