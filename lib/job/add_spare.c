/* add-spare: labels a listed path as a spare of a striped array. */
#include "job/target.h"
#include "layout/geometry.h"
#include "membership/health.h"
#include "membership/labels.h"

int run_add_spare(struct job *job)
{
    struct array *array = job->array;
    const struct member *member = job_named_member(job);
    struct targets *targets = NEW(struct targets, 1);
    int result = -1;

    targets->job = job;
    if (!array->layout->interchangeable)
        job_refuse(job, ADVISE_REBUILD_TO_REPLACE, member, "only a striped array has spares");
    else if (member->state == MEMBER_OK || member->state == MEMBER_REBUILDING || member->labelled)
        job_refuse(job, ADVISE_REBUILD_NOT_ADD, NULL, "%s (%s) is a member of %s", member->name,
                   member->disk->path, job->name);
    else if (member->was_failing && !job->request.wipe[member->path])
        job_refuse(job, ADVISE_NEW_DISK_OR_WIPE, member,
                   "%s (%s) was replaced since it was failing", member->name, member->disk->path);
    else
        targets_add(targets, member, member->disk,
                    geometry_metadev_bytes(array->label, array->label->entries))
            ->own = member->spare || member->identified;
    if (targets->count && !targets_check(targets) && !targets_make(targets) &&
        !targets_clear(targets)) {
        job_accept(job);
        spare_note_move(array, member, false);
        result = labels_write_spare(array, member->disk,
                                    targets->items[0].sampled ||
                                        (member->sampled && !job->request.wipe[member->path]));
        if (result)
            result = job_fail_write(job, member, result);
    }
    free(targets);
    return result;
}
