/* Makes a second meta file anew, and checks one. */
#include "membership/blank.h"
#include "membership/mirror_copy.h"
#include "membership/private.h"
#include "membership/quorum.h"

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
static int empty(struct array *array, const struct member *member, struct mirror *mirror)
{
    struct meta_copy *copy = &own_entry(array, member)->meta_copy;
    struct disk *disk = mirror->disk;
    int result = mirror->state == MIRROR_ABSENT ? disk_open(disk, OPEN_CREATE) : path_lock(disk);

    if (!result && mirror->state == MIRROR_BLANK) {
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
               ?: disk_flush(disk) ?: disk_reserve(disk, 0, member->metadev->info.stamp.size)
                                          ?: disk_stat(disk);
}

/* The mirror gets its labels last, so until it is whole it cannot pass for a metadata device. */
int mirror_remake(struct array *array, const struct member *member, bool (*stop)(const void *arg),
                  const void *arg)
{
    struct mirror *mirror = own_mirror(array, member);
    uint64_t written = 0;

    /* The other file has come back, and its label shows that it is the older. */
    if (mirror->labelled)
        own_entry(array, member)->meta_copy.pairing = PAIRING_ALONE;

    int result = empty(array, member, mirror);

    mirror_set(array, mirror, MIRROR_BEHIND, "was not finished");
    if (!result) {
        mirror_link(member, mirror, false);
        if (!mirror_copy(array, member, &written, stop, arg)) {
            mirror_set(array, mirror, MIRROR_BEHIND, "was not finished");
            return -ECANCELED;
        }
        result = mirror->disk->mirror_error;
    }
    if (result || !member->metadev->mirror) {
        mirror_set(array, mirror, MIRROR_UNUSABLE, "could not be made");
        return result ?: -EIO;
    }
    lock_take(array->loop, &array->membership->label_lock);
    mirror_give_up_proof(array, member);
    mirror_link(member, mirror, true);
    mirror_set(array, mirror, MIRROR_IN_STEP, "");
    lock_give(&array->membership->label_lock);
    if (labels_commit(array) || !mirror_in_step(array, member))
        return -ECANCELED;
    member->metadev->mirror_stands_in = true;
    /* Its labels speak for it now, and another file may get its inode one day. */
    own_entry(array, member)->meta_copy.inode = 0;
    return labels_commit(array) ? -ECANCELED : 0;
}

/* After a crash the two may differ by the last writes, which is no damage. */
uint64_t mirror_compare(struct array *array, const struct member *member,
                        bool (*stop)(const void *arg), const void *arg)
{
    struct mirror *mirror = own_mirror(array, member);
    uint64_t written = 0;

    if (!mirror_copy(array, member, &written, stop, arg) || mirror->disk->mirror_error)
        return 0;
    written = mirror->unsettled ? 0 : written;
    mirror->unsettled = false;
    return written;
}

void mirror_repair_labels(struct array *array, const struct member *member)
{
    struct mirror *mirror = own_mirror(array, member);

    if (!faults_fail_members(array, &(struct faults){0}) && mirror->detail[0] &&
        mirror_in_step(array, member) && !labels_commit(array))
        mirror->detail[0] = '\0';
}
