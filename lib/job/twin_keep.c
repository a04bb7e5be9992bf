#include "job/twin_keep.h"

#include "membership/quorum.h"
#include "membership/twin.h"
#include "policy/seen.h"

#include <errno.h>
#include <inttypes.h>

bool twins_need_rebuild(const struct array *array)
{
    FOR_EACH_HOME (array, member)
        if (twin_is_amiss(array, member))
            return true;
    return false;
}

static bool must_stop(const void *job)
{
    return job_must_stop(job);
}

/* With nobody watching, an absent file may only be on a filesystem that is not mounted yet. */
static bool may_make(struct job *job, const struct twin *twin)
{
    if (twin->state != TWIN_ABSENT)
        return twin->state == TWIN_BEHIND || twin->state == TWIN_BLANK;
    if (job->unattended || job->request.kind != JOB_REBUILD)
        return false;
    seen_update(job->array);
    return !twin->lacks_filesystem;
}

static void remake(struct job *job, const struct member *member, const struct twin *twin)
{
    twin_examine(job->array, member);
    if (!may_make(job, twin))
        return;

    int result = twin_remake(job->array, member, must_stop, job);

    if (result && result != -ECANCELED)
        job_warn(job, "cannot make the meta file %s: %s", twin->disk->path, strerror(-result));
    else if (!result && job->request.kind != JOB_CREATE)
        job_warn(job, "the meta file %s has been made anew", twin->disk->path);
}

static void compare(struct job *job, const struct member *member, const struct twin *twin)
{
    uint64_t pages = twin_compare(job->array, member, must_stop, job);

    job->counts.damaged[member->column] += pages;
    job->counts.repaired[member->column] += pages;
    if (pages)
        job_warn(job, "%" PRIu64 " pages of the meta file %s differed, and have been rewritten",
                 pages, twin->disk->path);
}

void twins_after_job(struct job *job)
{
    struct array *array = job->array;
    enum job_kind kind = job->request.kind;

    if (job->failed || array->view->halted || array->view->read_only || !array->label ||
        job->request.dry_run ||
        (kind != JOB_SYNC && kind != JOB_SCRUB && kind != JOB_REBUILD && kind != JOB_CREATE))
        return;
    FOR_EACH_HOME (array, member) {
        const struct twin *twin = twin_of(array, member);

        if (!twin || !member->active)
            continue;
        if (twin_is_amiss(array, member) && kind != JOB_CREATE && log_begin_writes(array))
            return;
        if (!twin_in_step(array, member)) {
            if (!faults_settle(array, &(struct faults){0}))
                remake(job, member, twin);
            continue;
        }
        if (kind == JOB_SCRUB || (twin->unsettled && array->view->writing))
            compare(job, member, twin);
        twin_mend_labels(array, member);
    }
}
