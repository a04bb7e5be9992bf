/* destroy: erases the labels and the copies of the ends, removes the meta files, and lifts the
 * write protection. */
#include "job/copies_room.h"
#include "job/job.h"
#include "membership/blank.h"
#include "membership/find.h"
#include "membership/lease.h"
#include "membership/mirror.h"
#include "policy/seen.h"

#include <errno.h>
#include <strings.h>
#include <uuid/uuid.h>

static int fail_to_erase(struct job *job, const struct member *member, const struct disk *disk,
                         int error)
{
    return job_fail(job, "cannot erase %s (%s): %s; run the command again once that is put right",
                    member->name, disk->path, strerror(-error));
}

static int erase(struct job *job, const struct member *member, struct disk *disk)
{
    int result = disk_make_blank(job->array->env, disk);

    if (!result && disk != member->disk && disk->info.can.resize)
        result = disk_remove(disk);
    return result ? fail_to_erase(job, member, disk, result) : 0;
}

/* Emptying it first leaves nothing to read through another link to it. */
static int erase_mirror(struct job *job, const struct member *member, const struct mirror *mirror)
{
    struct disk *disk = mirror->disk;

    mirror_examine(job->array, member);
    if (mirror->state != MIRROR_BEHIND) {
        if (mirror->state != MIRROR_ABSENT)
            job_warn(job, "%s was left as it is, since it %s", disk->path, mirror->detail);
        return 0;
    }

    int result = path_lock(disk) ?: disk_truncate(disk, 0) ?: disk_flush(disk) ?: disk_remove(disk);

    return result ? fail_to_erase(job, member, disk, result) : 0;
}

int run_destroy(struct job *job)
{
    struct array *array = job->array;
    char uuid[UUID_STR_LEN];

    uuid_unparse_lower(array->label->uuid, uuid);
    if (strcasecmp(uuid, job->request.uuid) != 0)
        return job_refuse(job, ADVISE_SEE_UUID, NULL, "%s is not the UUID of array %s",
                          job->request.uuid, job->name);
    job_accept(job);
    FOR_COLUMNS (array, member, array->first_metadev, array->paths) {
        int result = array->layout->bare_data ? copies_erase_traces(array, member) : 0;

        if (result)
            return fail_to_erase(job, member, member->metadev, result);
        if (mirror_of(array, member) && member->labelled &&
            erase_mirror(job, member, mirror_of(array, member)))
            return -1;
        if (member->disk != member->metadev && member->identified && member->disk->writable &&
            erase(job, member, member->disk))
            return -1;
        if (!member->labelled && !member->spare &&
            !(member->identified && array->layout->interchangeable))
            job_warn(job, "%s (%s) was left as it is: %s", member->name, member->metadev->path,
                     member->detail);
        else if (erase(job, member, member->metadev))
            return -1;
    }
    lease_release(array);
    seen_forget(array);
    FOR_EACH_BARE_DATA (array, member) {
        int result =
            evidence_of(array, member)->write_protected ? protection_lift(array, member) : 0;

        if (result && result != -EROFS)
            job_advise(job, ADVISE_SET_WRITABLE, NULL, "%s (%s) is still write-protected: %s",
                       member->name, member->disk->path, strerror(-result));
    }
    array_forget(array);
    return 0;
}
