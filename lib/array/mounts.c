#include "array/mounts.h"

void mounts_find(struct array *array)
{
    FOR_EACH_DATA (array, member) {
        struct disk_probe probe;

        if (member->readable && !disk_find_mount(member->disk, &probe))
            memcpy(member->mounted_at, probe.mounted_at, sizeof member->mounted_at);
    }
}

/* A direct array keeps its data members closed between jobs. */
bool member_mount_has_changed(const struct array *array, const struct member *member)
{
    struct disk_probe probe;

    if (!array->label || !is_data(array, member) || !member->readable || member->disk->open)
        return false;

    int result = disk_open(member->disk, OPEN_READ) ?: disk_find_mount(member->disk, &probe);

    disk_close(member->disk);
    return !result && !probe.mounted_at[0] != !member->mounted_at[0];
}
