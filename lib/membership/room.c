#include "membership/room.h"

#include "layout/geometry.h"

struct entry entry_grown(const struct array *array, const struct member *member, uint64_t rows)
{
    struct entry entry = *entry_of(array, member);

    if (entry.capacity < rows)
        geometry_extend(array->label, &entry, rows);
    return entry;
}

const struct disk *disk_too_small(const struct array *array, const struct member *member,
                                  uint64_t rows, uint64_t *need)
{
    struct entry entry = entry_grown(array, member, rows);

    *need = geometry_metadev_bytes(array->label, &entry);
    if (!member->metadev->info.can.resize && member->metadev->info.stamp.size < *need)
        return member->metadev;
    *need = rows * array->label->block_size;
    return !member->disk->info.can.resize && member->disk->info.stamp.size < *need ? member->disk
                                                                                   : NULL;
}

bool parity_fits(const struct array *array, uint64_t rows)
{
    uint64_t need;

    FOR_EACH_PARITY (array, member)
        if (disk_too_small(array, member, rows, &need))
            return false;
    return true;
}

struct area copies_area_of(const struct array *array, const struct member *member)
{
    return copy_area(array->label, entry_of(array, member), geometry_rows(array->label),
                     member->metadev->info.stamp.size);
}
