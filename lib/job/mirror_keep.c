/* Makes second meta files anew, and checks them. Loop thread only. */
#include "job/steps.h"
#include "membership/mirror.h"
#include "membership/quorum.h"
#include "policy/seen.h"

#include <errno.h>
#include <inttypes.h>

bool mirrors_need_rebuild(const struct array *array)
{
    FOR_EACH_METADEV (array, member)
        if (mirror_is_amiss(array, member))
            return true;
    return false;
}

static bool must_stop(const void *job)
{
    return job_must_stop(job);
}

/* With nobody watching, an absent file may only be on a filesystem that is not mounted yet. */
static bool may_make(struct job *job, const struct mirror *mirror)
{
    if (mirror->state != MIRROR_ABSENT)
        return mirror->state == MIRROR_BEHIND || mirror->state == MIRROR_BLANK;
    if (job->unattended || (job->request.kind != JOB_REBUILD && job->request.kind != JOB_GROW))
        return false;
    seen_update(job->array);
    return !mirror->lacks_filesystem;
}

static void remake(struct job *job, const struct member *member, const struct mirror *mirror)
{
    mirror_examine(job->array, member);
    if (!may_make(job, mirror))
        return;

    int result = mirror_remake(job->array, member, must_stop, job);

    if (result && result != -ECANCELED)
        job_warn(job, "cannot make the meta file %s: %s", mirror->disk->path, strerror(-result));
    else if (!result && job->request.kind != JOB_CREATE)
        job_warn(job, "the meta file %s has been made anew", mirror->disk->path);
}

static void compare(struct job *job, const struct member *member, const struct mirror *mirror)
{
    uint64_t pages = mirror_compare(job->array, member, must_stop, job);

    job->counts.damaged[member->index] += pages;
    job->counts.repaired[member->index] += pages;
    if (pages)
        job_warn(job, "%" PRIu64 " %s of the meta file %s differed, and %s been rewritten", pages,
                 plural(pages, "page", "pages"), mirror->disk->path, plural(pages, "has", "have"));
}

void mirrors_after_job(struct job *job)
{
    struct array *array = job->array;
    enum job_kind kind = job->request.kind;

    if (job->failed || array->view->suspended || array->view->read_only || !array->label ||
        job->request.dry_run ||
        (kind != JOB_SYNC && kind != JOB_SCRUB && kind != JOB_REBUILD && kind != JOB_CREATE &&
         kind != JOB_GROW))
        return;
    FOR_EACH_METADEV (array, member) {
        const struct mirror *mirror = mirror_of(array, member);

        if (!mirror || !member->active)
            continue;
        if (mirror_is_amiss(array, member) && kind != JOB_CREATE && log_begin_writes(array))
            return;
        if (!mirror_in_step(array, member)) {
            if (!faults_fail_members(array, &(struct faults){0}))
                remake(job, member, mirror);
            continue;
        }
        if (kind == JOB_SCRUB || (mirror->unsettled && array->view->writing))
            compare(job, member, mirror);
        mirror_repair_labels(array, member);
    }
}
