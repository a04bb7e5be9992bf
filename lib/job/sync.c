/* sync: decides whose changes may be taken in, has the rows rewritten, and renews the stamps. */
#include "array/assemble.h"
#include "array/identify.h"
#include "array/member.h"
#include "job/grow.h"
#include "job/rewrite.h"

#include <inttypes.h>
#include <stdio.h>

struct sync {
    struct job *job;
    struct array *array;
    struct survey survey;
    struct rewrite rewrite;
};

/* After a restart the members may no longer be what the operator vouched for. */
static bool is_vouched_for(const struct job *job, const struct member *member)
{
    return job->request.named[member->column] && !job->unattended;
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

    /* One that sampling does not recognise is left to the guard, which reads all of it. */
    if (data && member->state == MEMBER_FOREIGN && entry->state == ENTRY_OK)
        member->state = MEMBER_OK;
    if (member->state != MEMBER_OK)
        return job_fail(job,
                        "%s (%s) is out of service: %s. Put it back, or run gpuraid rebuild %s, "
                        "before a sync",
                        member->name, member->disk->path, member->detail, job->name);
    if (!data)
        return 0;
    if (member->stamp.size > MAX_MEMBER_BYTES)
        return job_fail(job, "%s is larger than the limit of 64 PiB", member->name);
    if (array->label->recorded_rows && !is_vouched_for(job, member)) {
        if (member->stamp.size < entry->size)
            return refuse_change(job, member, "has shrunk");
        if (member->blank)
            return refuse_change(job, member, "is blank");
    }
    return job_refuse_mounted(job, member->name, member->disk,
                              "unmount it or remount it read-only, then sync again. A disk in use "
                              "needs export = yes, which this version does not have");
}

/* A block device that replaced a smaller one is covered only as far as that one went. */
static void choose_what_to_take(struct sync *sync, struct member *member)
{
    const struct entry *entry = entry_of(sync->array, member);
    bool first = !sync->array->label->recorded_rows;

    if (first || (member->trust == TRUST_UNKNOWN && sync->job->request.named[member->column]))
        member->trust = TRUST_CHANGED;
    sync->rewrite.taken[member->column] = member->trust == TRUST_CHANGED;
    sync->survey.pass.reads[member->column] = member->trust != TRUST_CLEAN;
    if (member->stamp.size == entry->stamp.size && !member->disk->info.is_file)
        return;
    if (member->trust == TRUST_CHANGED) {
        member->extent = member->stamp.size;
    } else if (member->stamp.size != entry->stamp.size) {
        sync->rewrite.held_back[member->column] = true;
        job_warn(sync->job, "%s has grown; to cover all of it, run gpuraid sync %s --changed %s",
                 member->name, sync->job->name, member->name);
    }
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
    if (is_vouched_for(sync->job, member) || replaced * 100 <= used * limit)
        return 0;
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

static int check(struct sync *sync)
{
    struct job *job = sync->job;
    struct array *array = sync->array;

    if (check_swaps(job))
        return -1;
    FOR_EACH_MEMBER (array, member)
        if (check_member(job, member))
            return -1;
    FOR_EACH_DATA (array, member) {
        choose_what_to_take(sync, member);
        member_settle(array, member);
    }
    if (grow_check(job, rows_needed(array)))
        return -1;
    job_accept(job);
    if ((array->logged && assemble_begin_writes(array)) || survey_run(&sync->survey, job))
        return -1;
    FOR_EACH_DATA (array, member)
        if (guard(sync, member))
            return -1;
    return 0;
}

/* The stamp is the one from before the first read, so an edit made since still shows. */
static void renew_stamp(struct array *array, const struct member *member)
{
    struct entry *entry = entry_of(array, member);

    entry->stamp = member->stamp;
    entry->size = member->extent;
    entry->flags &= ~ENTRY_MENDING;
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

        entry->size = MAX(entry->size, member->extent);
        entry->flags &= ~ENTRY_ACCEPTED;
        if (sync->job->request.named[member->column])
            entry->flags |= ENTRY_ACCEPTED;
        if (!array->label->recorded_rows)
            renew_stamp(array, member);
    }
    return labels_commit(array);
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
        if (sync.rewrite.held_back[member->column])
            continue;
        entry_of(array, member)->flags &= ~ENTRY_ACCEPTED;
        renew_stamp(array, member);
    }
    array->label->last_sync = loop_wall(array->loop) / SECOND;
    return 0;
}
