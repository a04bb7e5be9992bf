/* sync: decides whose changes may be taken in, has the rows rewritten, and renews the stamps. */
#include "array/assemble.h"
#include "array/condition.h"
#include "array/identify.h"
#include "array/member.h"
#include "array/protection.h"
#include "array/seen.h"
#include "array/status.h"
#include "job/claim.h"
#include "job/grow.h"
#include "job/rewrite.h"
#include "job/writers.h"

#include <inttypes.h>
#include <stdio.h>

#define QUIET_TIME (3 * SECOND)

struct sync {
    struct job *job;
    struct array *array;
    struct survey survey;
    struct rewrite rewrite;
    enum claim claims[MAX_DATA];
};

/* After a restart the members may no longer be what the operator vouched for. */
static bool is_vouched_for(const struct job *job, const struct member *member)
{
    return job->request.named[member->column] && !job->unattended;
}

/* With --accept-lost, --changed is there to name the member. */
static bool claims_edits(const struct job *job, const struct member *member)
{
    return is_vouched_for(job, member) && !job->request.accept_lost;
}

static int check_swaps(struct job *job)
{
    struct error error;

    FOR_EACH_MEMBER (job->array, member)
        if (member->holds >= 0 &&
            !(is_vouched_for(job, member) && member->holds < (int)job->array->k))
            return refuse_swaps(job->array, &error) ? job_fail_with(job, &error) : 0;
    return 0;
}

static int refuse_change(struct job *job, const struct member *member, const char *how)
{
    return job_fail(
        job,
        "%s (%s) %s. If that is meant, run gpuraid sync %s --changed %s; to get the old "
        "content back, run gpuraid rebuild %s --wipe %s",
        member->name, member->disk->path, how, job->name, member->name, job->name, member->name);
}

/* A program such as dd holds no claim on a disk, and would get errors once the sync protects it. */
static int refuse_busy_release(struct job *job, const struct member *member)
{
    struct disk_info before, after;

    if (!job->scheduled || !is_released(job->array, member) || member->disk->info.is_file ||
        disk_flush(member->disk) || disk_look_open(member->disk, &before))
        return 0;
    loop_wait(job->loop, NULL, loop_now(job->loop) + QUIET_TIME);
    if (disk_flush(member->disk) || disk_look_open(member->disk, &after) ||
        after.whole != after.stamp.inode || after.traffic.written == before.traffic.written)
        return 0;
    job->put_off = true;
    return job_fail(
        job, "%s is released, and is being written to; once that has ended, run gpuraid sync %s",
        member->name, job->name);
}

static int check_member(struct job *job, struct member *member)
{
    const struct array *array = job->array;
    const struct entry *entry = entry_of(array, member);
    bool data = is_data(array, member);

    if (!data && job->request.named[member->column]) {
        job_fail(job, "--changed takes data members, and %s is parity", member->name);
        job->error.outcome = OUTCOME_USAGE;
        return -1;
    }

    if (job_refuse_enclosing(job, member))
        return -1;

    /* One that sampling does not recognise is left to the guard, which reads all of it. */
    if (data && member->state == MEMBER_FOREIGN && entry->state == ENTRY_OK)
        member->state = MEMBER_OK;
    if (data && member->readable && member->state != MEMBER_REBUILDING &&
        is_vouched_for(job, member) && !member_missed_writes(array, member))
        member->state = MEMBER_OK;
    if (member->state != MEMBER_OK && job_refuse_absences(job))
        return -1;
    if (member->state != MEMBER_OK)
        return job_fail(job,
                        "%s (%s) is out of service: %s. Put it back, or run gpuraid rebuild %s, "
                        "before a sync",
                        member->name, member->disk->path, member->detail, job->name);
    if (!data)
        return 0;
    if (member->split_edit[0] && job->request.named[member->column])
        return job_fail(job, SPLIT_EDIT_ADVICE(job->name, member));
    if (member->stamp.size > MAX_MEMBER_BYTES)
        return job_fail(job, "%s is larger than the limit of 64 PiB", member->name);
    if (array->label->recorded_rows && !is_vouched_for(job, member)) {
        if (member->stamp.size < entry->size)
            return refuse_change(job, member, "has shrunk");
        if (is_grown_copy(array, member))
            return refuse_change(job, member, "is at a new path, and larger than the original");
        if (member->blank)
            return refuse_change(job, member, "is blank");
    }
    job->put_off = job->scheduled && is_released(array, member) && member->mounted_at[0];
    return job_refuse_mounted(job, member->name, member->disk,
                              "unmount it or remount it read-only, then sync again. A disk in use "
                              "needs export = yes")
               ?: refuse_busy_release(job, member);
}

/* A replacement may be larger than the parity members can follow, and must still be syncable. */
static void choose_extent(struct sync *sync, struct member *member)
{
    const struct array *array = sync->array;
    uint64_t covered = entry_of(array, member)->size;
    bool larger_device = !member->disk->info.is_file && member->stamp.size > covered;

    if (member->trust != TRUST_CHANGED) {
        if (larger_device && !outgrows_parity(array, member))
            job_warn(sync->job, PARTLY_COVERED(sync->job->name, member->name, covered));
    } else if (larger_device && outgrows_parity(array, member)) {
        job_warn(sync->job,
                 "only the first %" PRIu64
                 " bytes of %s are protected: a parity member is too small for all of it",
                 covered, member->name);
    } else {
        member->extent = member->stamp.size;
    }
}

static void choose_what_to_take(struct sync *sync, struct member *member)
{
    const struct job_request *request = &sync->job->request;
    unsigned c = member->column;

    if (claims_edits(sync->job, member))
        sync->claims[c] = member->trust == TRUST_CLEAN ? CLAIM_AGAINST_STAMP : CLAIM_PLAIN;
    if (!sync->array->label->recorded_rows ||
        (member->trust == TRUST_UNKNOWN && request->named[c]) || claims_edits(sync->job, member))
        member->trust = TRUST_CHANGED;
    sync->rewrite.taken[c] = member->trust == TRUST_CHANGED;
    sync->rewrite.accepts_lost[c] = request->accept_lost && request->named[c];
    sync->survey.pass.reads[c] = member->trust != TRUST_CLEAN;
    choose_extent(sync, member);
}

/* Samples can miss what little tells two clones apart, but a survey does not. */
static int guard_identity(struct sync *sync, const struct member *member)
{
    const struct entry *entry = entry_of(sync->array, member);
    const struct counts *counts = &sync->survey.counts;
    const struct resemblance *resemblance = &sync->survey.resembles[member->column];
    char how[80];

    if ((member->disk->info.is_file && member->stamp.inode == entry->stamp.inode &&
         member->stamp.birth == entry->stamp.birth) ||
        resemblance->blocks * 2 <=
            counts->changed[member->column] + counts->unknown[member->column])
        return 0;
    snprintf(how, sizeof how, "has become like %s, so it may be the wrong disk",
             sync->array->members[resemblance->column].name);
    return refuse_change(sync->job, member, how);
}

static bool is_older(const struct array *array, const struct member *member)
{
    return member->disk->info.is_file && member->stamp.mtime < entry_of(array, member)->stamp.mtime;
}

static int guard(struct sync *sync, const struct member *member)
{
    uint64_t used = sync->survey.used[member->column];
    uint64_t replaced = sync->survey.replaced[member->column];
    unsigned limit = sync->array->spec.max_change;
    char how[160];

    if (!member->readable)
        return job_fail(sync->job,
                        "%s (%s) %s; reconnect it, or replace it and run gpuraid rebuild %s",
                        member->name, member->disk->path, member->detail, sync->job->name);
    if (is_vouched_for(sync->job, member))
        return 0;
    if (sync->survey.counts.changed[member->column] && is_older(sync->array, member))
        return refuse_change(
            sync->job, member,
            "has an earlier mtime than at the last sync, so it may be an old copy");
    if (replaced * 100 <= used * limit)
        return guard_identity(sync, member);
    snprintf(how, sizeof how,
             "differs in %" PRIu64 " of the %" PRIu64
             " blocks that held data, which is more than max_change (%u%%)",
             replaced, used, limit);
    return refuse_change(sync->job, member, how);
}

static uint64_t rows_needed(const struct array *array)
{
    uint64_t rows = geometry_rows(array->label);

    FOR_EACH_DATA (array, member)
        rows = MAX(rows, divide_up(member->extent, array->label->block_size));
    return rows;
}

static int blame(struct job *job, const struct member *member)
{
    memcpy(job->culprit, member->name, sizeof job->culprit);
    return -1;
}

static int check(struct sync *sync)
{
    struct job *job = sync->job;
    struct array *array = sync->array;

    if (check_swaps(job))
        return -1;
    FOR_EACH_MEMBER (array, member)
        if (check_member(job, member))
            return blame(job, member);
    FOR_EACH_DATA (array, member) {
        member_settle(array, member);
        writers_find(array, member);
        choose_what_to_take(sync, member);
    }
    if (grow_check(job, rows_needed(array)))
        return -1;
    job_accept(job);
    protection_extend_to_released(array);
    if ((array->logged && assemble_begin_writes(array)) || survey_run(&sync->survey, job))
        return -1;
    FOR_EACH_DATA (array, member)
        if (guard(sync, member))
            return blame(job, member);
    claims_settle(job, sync->claims, &sync->survey);
    FOR_EACH_DATA (array, member) {
        sync->rewrite.taken[member->column] &= member->trust == TRUST_CHANGED;
        if (member->has_writer)
            job_warn(job,
                     "%s is open for writing elsewhere, so it may change unseen; sync again once "
                     "it is closed",
                     member->name);
    }
    return 0;
}

/* The stamp is the one from before the first read, so an edit made since still shows. */
static void renew_stamp(struct array *array, const struct member *member)
{
    struct entry *entry = entry_of(array, member);

    stamp_record(array, member);
    entry->size = entry->synced_size = member->extent;
    entry->flags &= ~(ENTRY_MENDING | ENTRY_HALF_SYNCED | ENTRY_RELEASED);
    if (member->stamp.size <= member->extent)
        entry->flags &= ~ENTRY_OUTGROWN;
    else if (member->trust == TRUST_CHANGED && !member->disk->info.is_file)
        entry->flags |= ENTRY_OUTGROWN;
}

static int prepare(struct sync *sync)
{
    struct array *array = sync->array;

    FOR_EACH_PARITY (array, member) {
        entry_of(array, member)->flags |= ENTRY_WRITTEN;
        member_note_target(array, member);
    }
    if (job_begin_writes(sync->job, LABEL_JOB_SYNC) || grow(sync->job, rows_needed(array)))
        return -1;
    FOR_EACH_DATA (array, member) {
        struct entry *entry = entry_of(array, member);

        if (sync->survey.counts.changed[member->column] ||
            sync->job->takes_damage[member->column] || member->extent > entry->size)
            entry->flags |= ENTRY_HALF_SYNCED;
        /* What an unfinished repair wrote must be durable before the stamp vouches for it. */
        if (entry->flags & ENTRY_MENDING && disk_flush(member->disk))
            sync->rewrite.held_back[member->column] = true;
        entry->state = ENTRY_OK;
        entry->flags &= ~ENTRY_REPLACED;
        entry->rebuilt_rows = 0;
        entry->size = MAX(entry->size, member->extent);
        entry->flags &= ~ENTRY_ACCEPTED;
        if (sync->job->request.named[member->column])
            entry->flags |= ENTRY_ACCEPTED;
        if (!array->label->recorded_rows)
            renew_stamp(array, member);
    }
    if (labels_commit(array))
        return -1;
    if (!array->label->recorded_rows)
        protection_update(array);
    return 0;
}

int run_sync(struct job *job)
{
    struct array *array = job->array;
    struct sync sync = {.job = job, .array = array};
    bool failed = check(&sync) || prepare(&sync) || rewrite_run(&sync.rewrite, job, &sync.survey);

    survey_free(&sync.survey);
    if (failed)
        return -1;
    FOR_EACH_DATA (array, member) {
        job->left_differences |= sync.rewrite.held_back[member->column];
        if (sync.rewrite.held_back[member->column])
            continue;
        entry_of(array, member)->flags &= ~ENTRY_ACCEPTED;
        renew_stamp(array, member);
    }
    seen_note_compared(array);
    /* With no date at all, the array would count as having no parity. */
    if (job->left_differences && array->label->last_sync)
        job_warn(job, "some differences were not taken in, so this does not count as a sync");
    else
        array->label->last_sync = loop_wall(array->loop) / SECOND;
    return 0;
}
