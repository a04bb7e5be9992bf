/* destroy: erases the labels and the copies of the ends, removes the meta files, and lifts the
 * write protection. */
#include "array/blank.h"
#include "array/protection.h"
#include "array/seen.h"
#include "array/status.h"
#include "array/twin.h"
#include "job/copies_room.h"
#include "job/job.h"

#include <errno.h>
#include <strings.h>

static int fail_to_erase(struct job *job, const struct member *member, const struct disk *disk,
                         int error)
{
    return job_fail(job, "cannot erase %s (%s): %s; run the command again once that is put right",
                    member->name, disk->path, strerror(-error));
}

static int erase(struct job *job, const struct member *member, struct disk *disk)
{
    int result = disk_make_blank(job->array->env, disk);

    if (!result && disk != member->disk && disk->info.is_file)
        result = disk_remove(disk);
    return result ? fail_to_erase(job, member, disk, result) : 0;
}

/* Emptying it first leaves nothing to read through another link to it. */
static int erase_twin(struct job *job, const struct member *member, struct twin *twin)
{
    struct disk *disk = twin->disk;

    twin_examine(job->array, member);
    if (twin->state != TWIN_BEHIND) {
        if (twin->state != TWIN_ABSENT)
            job_warn(job, "%s was left as it is, since it %s", disk->path, twin->detail);
        return 0;
    }

    int result = path_lock(disk) ?: disk_truncate(disk, 0) ?: disk_flush(disk) ?: disk_remove(disk);

    return result ? fail_to_erase(job, member, disk, result) : 0;
}

int run_destroy(struct job *job)
{
    struct array *array = job->array;
    json_t *uuid = uuid_json(array->label);
    bool confirmed = strcasecmp(json_string_value(uuid), job->request.uuid) == 0;

    json_decref(uuid);
    if (!confirmed)
        return job_fail(job, "%s is not the UUID of array %s; gpuraid status shows it",
                        job->request.uuid, job->name);
    job_accept(job);
    FOR_COLUMNS (array, member, array->first_home, array->paths) {
        int result = is_striped(array) ? 0 : copies_erase_traces(array, member);

        if (result)
            return fail_to_erase(job, member, member->home, result);
        if (twin_of(array, member) && member->labelled &&
            erase_twin(job, member, twin_of(array, member)))
            return -1;
        if (member->disk != member->home && member->identified && member->disk->writable &&
            erase(job, member, member->disk))
            return -1;
        if (!member->labelled && !member->spare && !(member->identified && is_striped(array)))
            job_warn(job, "%s (%s) was left as it is: %s", member->name, member->home->path,
                     member->detail);
        else if (erase(job, member, member->home))
            return -1;
    }
    seen_forget(array);
    FOR_EACH_DATA (array, member) {
        int result = member->write_protected ? protection_lift(member) : 0;

        if (result && result != -EROFS)
            job_warn(job, "%s (%s) is still write-protected: %s; blockdev --setrw lifts that",
                     member->name, member->disk->path, strerror(-result));
    }
    array->known = false;
    array->reported = (struct reported){0};
    return 0;
}
