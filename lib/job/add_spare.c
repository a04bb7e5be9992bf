/* add-spare: labels a listed path as a spare of a striped array. */
#include "array/labels.h"
#include "job/target.h"

int run_add_spare(struct job *job)
{
    struct array *array = job->array;
    struct member *member = job_named_member(job);
    struct targets *targets = NEW(struct targets, 1);
    int result = -1;

    targets->job = job;
    if (!is_striped(array))
        job_fail(job, "only a striped array has spares; to replace %s, run gpuraid rebuild %s",
                 member->name, job->name);
    else if (member->state == MEMBER_OK || member->state == MEMBER_REBUILDING || member->labelled)
        job_fail(job, "%s (%s) is a member of %s; gpuraid rebuild brings a member back",
                 member->name, member->disk->path, job->name);
    else if (member->was_failing && !job->request.wipe[member->path])
        job_fail(job,
                 "%s (%s) was replaced since it was failing; put a new disk there, or to use it "
                 "all the same, add --wipe %s",
                 member->name, member->disk->path, member->name);
    else
        targets_add(targets, member, member->disk,
                    geometry_home_bytes(array->label, array->label->entries))
            ->own = member->spare || member->identified;
    if (targets->count && !targets_check(targets) && !targets_make(targets) &&
        !targets_clear(targets)) {
        job_accept(job);
        array->troubles[member->path].failed_as_spare = false;
        result = labels_write_spare(array, member->disk,
                                    targets->items[0].sampled ||
                                        (member->sampled && !job->request.wipe[member->path]));
        if (result)
            result = job_fail_write(job, member, result);
    }
    free(targets);
    return result;
}
