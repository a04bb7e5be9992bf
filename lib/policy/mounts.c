#include "policy/mounts.h"

#include "membership/counters.h"
#include "policy/policy.h"

/* The count is of the whole disk, so it says nothing of one partition. */
static void count_foreign_writes(struct array *array, const struct member *member)
{
    struct foreign_writes *writes = &array->policy->foreign_writes[member->index];
    const struct disk_info *info = &member->disk->info;
    struct traffic now = {0};

    if (member->readable && info->whole == info->stamp.inode && array->label->recorded_rows &&
        entry_of(array, member)->state == ENTRY_OK && !array->spec.export && !array->label->live)
        now = (struct traffic){info->traffic.sequence,
                               info->traffic.written -
                                   array->counters->disks[member->path].written_bytes};
    writes->seen = now.sequence && now.sequence == writes->traffic.sequence &&
                   (writes->seen || now.written != writes->traffic.written);
    writes->traffic = now;
}

void mounts_find(struct array *array)
{
    FOR_EACH_BARE_DATA (array, member) {
        struct disk_probe probe;

        count_foreign_writes(array, member);
        if (member->readable && !disk_find_mount(member->disk, &probe))
            memcpy(evidence_of(array, member)->mounted, probe.mounted,
                   sizeof evidence_of(array, member)->mounted);
    }
}

/* An offline array keeps its data members closed between jobs. */
bool member_mount_has_changed(const struct array *array, const struct member *member)
{
    struct disk_probe probe;

    if (!array->label || !is_bare_data(array, member) || !member->readable || member->disk->open)
        return false;

    int result = disk_open(member->disk, OPEN_READ) ?: disk_find_mount(member->disk, &probe);

    disk_close(member->disk);
    return !result && !probe.mounted[0] != !evidence_of(array, member)->mounted[0];
}
