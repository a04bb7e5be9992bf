/* Makes a second meta file anew, and checks one. */
#include "membership/blank.h"
#include "membership/private.h"
#include "membership/quorum.h"
#include "membership/twin_copy.h"

#include <errno.h>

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
    struct meta_copy *copy = &own_entry(array, member)->meta_copy;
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

/* The twin gets its labels last, so until it is whole it cannot pass for a home. */
int twin_remake(struct array *array, const struct member *member, bool (*stop)(const void *arg),
                const void *arg)
{
    struct twin *twin = own_twin(array, member);
    uint64_t written = 0;

    /* The other file has come back, and its label shows that it is the older. */
    if (twin->labelled)
        own_entry(array, member)->meta_copy.pairing = PAIRING_ALONE;

    int result = empty(array, member, twin);

    twin_set(array, twin, TWIN_BEHIND, "was not finished");
    if (!result) {
        twin_link(member, twin, false);
        if (!twin_copy(array, member, &written, stop, arg)) {
            twin_set(array, twin, TWIN_BEHIND, "was not finished");
            return -ECANCELED;
        }
        result = twin->disk->mirror_error;
    }
    if (result || !member->home->mirror) {
        twin_set(array, twin, TWIN_UNUSABLE, "could not be made");
        return result ?: -EIO;
    }
    lock_take(array->loop, &array->membership->label_lock);
    twin_give_up_proof(array, member);
    twin_link(member, twin, true);
    twin_set(array, twin, TWIN_IN_STEP, "");
    lock_give(&array->membership->label_lock);
    if (labels_commit(array) || !twin_in_step(array, member))
        return -ECANCELED;
    member->home->mirror_stands_in = true;
    /* Its labels speak for it now, and another file may get its inode one day. */
    own_entry(array, member)->meta_copy.inode = 0;
    return labels_commit(array) ? -ECANCELED : 0;
}

/* After a crash the two may differ by the last writes, which is no damage. */
uint64_t twin_compare(struct array *array, const struct member *member,
                      bool (*stop)(const void *arg), const void *arg)
{
    struct twin *twin = own_twin(array, member);
    uint64_t written = 0;

    if (!twin_copy(array, member, &written, stop, arg) || twin->disk->mirror_error)
        return 0;
    written = twin->unsettled ? 0 : written;
    twin->unsettled = false;
    return written;
}

void twin_mend_labels(struct array *array, const struct member *member)
{
    struct twin *twin = own_twin(array, member);

    if (!faults_settle(array, &(struct faults){0}) && twin->detail[0] &&
        twin_in_step(array, member) && !labels_commit(array))
        twin->detail[0] = '\0';
}
