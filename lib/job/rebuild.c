#include "job/rebuild.h"

#include "job/steps.h"
#include "journal/redo.h"
#include "membership/quorum.h"
#include "policy/foreign.h"

static const struct rebuild_policy *policy_of(const struct rebuild *rebuild)
{
    return rebuild->array->view->online ? &online_rebuild : &offline_rebuild;
}

/* With no names, a rebuild leaves every member at its path, so it moves those that wait for that.
 * A rebuild that was resumed must still be taken out of the label. */
int rebuild_nothing(struct job *job, const char *which)
{
    bool any_named = job->unattended || memchr(job->request.named, true, MAX_PATHS) ||
                     memchr(job->request.wipe, true, MAX_PATHS);

    if (!any_named && replace_all_that_wait(job))
        return -1;
    if (!job->moves && !mirrors_need_rebuild(job->array))
        job_warn(job, "no member %sneeds rebuilding", which);
    return job->unattended ? job_begin_writes(job, LABEL_JOB_REBUILD) : 0;
}

/* One that was serving and has gone out since may hold something else, so it must stay out. */
static bool joins(const struct rebuild *rebuild, const struct member *member)
{
    return rebuild->refill.target[member->index] && !rebuild->serves[member->index];
}

/* While parity is read-only, a file stays short (read_only.h), and one that is not short is
 * blank. */
static int set_size(struct rebuild *rebuild, const struct member *member)
{
    const struct disk_info *info = &member->disk->info;
    uint64_t size = info->stamp.size;
    uint64_t wanted = !rebuild->array->view->read_only ? member->extent
                      : size < member->extent          ? size
                                                       : 0;

    rebuild->refill.empty[member->index] = info->can.resize && !size;
    return (info->can.resize && size != wanted ? disk_truncate(member->disk, wanted) : 0)
               ?: disk_stat(member->disk);
}

/*
 * The metadata devices that are there hear of a target before anything is written to it. A data
 * member gets its size only after that, or its zeros could pass for its contents. A metadata device
 * gets a label before any block, so that a power cut cannot leave blocks on a disk that nothing
 * shows to be ours.
 */
static int join(struct rebuild *rebuild)
{
    struct array *array = rebuild->array;
    bool joining[MAX_COLUMNS] = {0};

    /* A transaction is replayed only if its participants have it, and those that join have none. */
    if (array->view->online && log_checkpoint(array))
        return -1;
    FOR_EACH_MEMBER (array, member) {
        if (!(joining[member->index] = joins(rebuild, member)))
            continue;

        bool new_metadev = member->metadev && !member->active;
        int result = new_metadev && !array->view->online ? redo_erase(array, member->metadev) : 0;
        struct rebuild_terms terms = policy_of(rebuild)->terms(rebuild, member);

        if (result)
            return job_fail_write(rebuild->job, member, result);
        rebuild->refill.new_metadev |= new_metadev;
        member_begin_rebuild(array, member, &terms);
    }
    if (labels_commit(array))
        return -1;
    FOR_EACH_MEMBER (array, member) {
        int result = 0;

        if (is_bare_data(array, member) && rebuild->refill.target[member->index])
            result = set_size(rebuild, member);
        else if (joining[member->index] && !member->labelled)
            result = labels_write_first(array, member->metadev, member->index);
        if (result)
            return job_fail_write(rebuild->job, member, result);
    }
    FOR_EACH_BARE_DATA (array, member)
        if (array->view->online && joining[member->index])
            guarded_of(array, member->index)->verified = foreign_count(array, member);
    /* A write that began without a target has not looked at what it would overwrite there. */
    gate_close(array->loop, &rebuild->job->volume->gate, ALL_BYTES);
    FOR_EACH_MEMBER (array, member)
        if (joining[member->index] && entry_of(array, member)->state != ENTRY_REBUILDING)
            return job_fail_rebuild(rebuild->job, member);
    FOR_EACH_MEMBER (array, member)
        if (joining[member->index])
            member_join(array, member);
    gate_open(&rebuild->job->volume->gate);
    return labels_advance(array);
}

static int restore(struct rebuild *rebuild)
{
    if (targets_clear(&rebuild->targets) || join(rebuild))
        return -1;

    bool filled = !refill_run(&rebuild->refill, rebuild->job);

    return policy_of(rebuild)->finish(rebuild, filled) || !filled ? -1 : 0;
}

int run_rebuild(struct job *job)
{
    if (replace_is_meant(job))
        return run_replace(job);

    struct rebuild *rebuild = NEW(struct rebuild, 1);

    rebuild->job = rebuild->targets.job = job;
    rebuild->array = job->array;

    bool failed = policy_of(rebuild)->choose(rebuild);
    bool restores = memchr(rebuild->refill.target, true, sizeof rebuild->refill.target);
    bool readmits = memchr(rebuild->readmits, true, sizeof rebuild->readmits);

    if (!failed && (restores || readmits)) {
        job_accept(job);
        failed = job_begin_writes(job, LABEL_JOB_REBUILD) || (restores && restore(rebuild)) ||
                 (readmits && rebuild_readmit(rebuild));
    }
    free(rebuild);
    return failed ? -1 : 0;
}
