#include "job/twin_keep.h"

#include "array/assemble.h"
#include "array/blank.h"
#include "array/seen.h"
#include "array/twin_copy.h"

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

/* Samples have shown it to be blank, and it is about to be emptied. */
static int is_wholly_blank(struct array *array, struct disk *disk)
{
    struct zeros_scan scan = {0};
    int zeros = 1;

    while (zeros == 1 && scan.offset < disk->info.stamp.size)
        zeros = disk_scan_zeros(array->env, disk, &scan);
    return zeros;
}

/* The labels name the file before it loses its own, so that it is still known after a power cut. */
static int empty(struct array *array, const struct member *member, struct twin *twin)
{
    struct meta_copy *copy = &entry_of(array, member)->meta_copy;
    struct disk *disk = twin->disk;
    int result = twin->state == TWIN_ABSENT ? disk_open(disk, OPEN_CREATE) : path_lock(disk);

    if (!result && twin->state == TWIN_BLANK) {
        int blank = is_wholly_blank(array, disk);

        result = blank ? MIN(blank, 0) : -ENOTEMPTY;
    }
    if (result)
        return result;
    copy->inode = disk->info.stamp.inode;
    copy->birth = disk->info.stamp.birth;
    if (labels_commit(array))
        return -EIO;
    return disk_truncate(disk, 0)
               ?: disk_flush(disk) ?: disk_reserve(disk, 0, member->home->info.stamp.size)
                                          ?: disk_stat(disk);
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

/* The twin gets its labels last, so until it is whole it cannot pass for a home. */
static void remake(struct job *job, struct member *member, struct twin *twin)
{
    struct array *array = job->array;
    uint64_t written = 0;

    twin_examine(array, member);
    if (!may_make(job, twin))
        return;
    /* The other file has come back, and its label shows that it is the older. */
    if (twin->labelled)
        entry_of(array, member)->meta_copy.pairing = PAIRING_ALONE;

    int result = empty(array, member, twin);

    twin_set(array, twin, TWIN_BEHIND, "was not finished");
    if (!result) {
        twin_link(member, twin, false);
        if (!twin_copy(array, member, &written, must_stop, job)) {
            twin_set(array, twin, TWIN_BEHIND, "was not finished");
            return;
        }
        result = twin->disk->mirror_error;
    }
    if (result || !member->home->mirror) {
        job_warn(job, "cannot make the meta file %s: %s", twin->disk->path,
                 strerror(result ? -result : EIO));
        twin_set(array, twin, TWIN_UNUSABLE, "could not be made");
        return;
    }
    lock_take(array->loop, &array->label_lock);
    twin_give_up_proof(array, member);
    twin_link(member, twin, true);
    twin_set(array, twin, TWIN_IN_STEP, "%s", "");
    lock_give(&array->label_lock);
    if (labels_commit(array) || !twin_in_step(array, member))
        return;
    member->home->mirror_stands_in = true;
    /* Its labels speak for it now, and another file may get its inode one day. */
    entry_of(array, member)->meta_copy.inode = 0;
    if (!labels_commit(array) && job->request.kind != JOB_CREATE)
        job_warn(job, "the meta file %s has been made anew", twin->disk->path);
}

/* After a crash the two may differ by the last writes, which is no damage. */
static void compare(struct job *job, struct member *member, struct twin *twin)
{
    uint64_t written = 0;

    if (!twin_copy(job->array, member, &written, must_stop, job) || twin->disk->mirror_error)
        return;
    if (written && !twin->unsettled) {
        job->counts.damaged[member->column] += written;
        job->counts.repaired[member->column] += written;
        job_warn(job, "%" PRIu64 " pages of the meta file %s differed, and have been rewritten",
                 written, twin->disk->path);
    }
    twin->unsettled = false;
}

void twins_after_job(struct job *job)
{
    struct array *array = job->array;
    enum job_kind kind = job->request.kind;

    if (job->failed || array->halted || array->read_only || !array->label || job->request.dry_run ||
        (kind != JOB_SYNC && kind != JOB_SCRUB && kind != JOB_REBUILD && kind != JOB_CREATE))
        return;
    FOR_EACH_HOME (array, member) {
        struct twin *twin = twin_of(array, member);

        if (!twin || !member->active)
            continue;
        if (twin_is_amiss(array, member) && kind != JOB_CREATE && assemble_begin_writes(array))
            return;
        if (!twin_in_step(array, member)) {
            if (!faults_settle(array, &(struct faults){0}))
                remake(job, member, twin);
            continue;
        }
        if (kind == JOB_SCRUB || (twin->unsettled && array->writing))
            compare(job, member, twin);
        if (!faults_settle(array, &(struct faults){0}) && twin->detail[0] &&
            twin_in_step(array, member) && !labels_commit(array))
            twin->detail[0] = '\0';
    }
}
