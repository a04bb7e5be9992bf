#include "job/copies_room.h"

#include "layout/geometry.h"
#include "membership/member.h"
#include "membership/mirror.h"
#include "membership/room.h"
#include "policy/policy.h"

#define ERASE_BYTES MAX_BLOCK_SIZE

/* A volume knows them already, so an idle disk is left asleep. */
void copies_find_partitions(struct array *array, const struct member *member,
                            struct partitions *partitions)
{
    *partitions = (struct partitions){.count = 1};
    if (array->view->online && guarded_of(array, member->index)->partitions.count)
        *partitions = guarded_of(array, member->index)->partitions;
    else if (!array->view->online && member->readable && member->disk->open)
        partitions_read(partitions, array, member);
}

/* An area lies against the records. So it grows without moving, and parity reaches it last. */
static struct area area_in(struct area gap, enum gap which, uint64_t bytes)
{
    bytes = MIN(bytes, area_bytes(gap));
    return which == GAP_BEFORE_RECORDS ? (struct area){gap.end - bytes, gap.end}
                                       : (struct area){gap.start, gap.start + bytes};
}

static struct area fit(const struct array *array, const struct member *member, uint64_t bytes,
                       uint64_t rows, enum gap which)
{
    struct entry grown = entry_grown(array, member, rows);
    struct area gap =
        copy_area_gap(array->label, &grown, rows, member->metadev->info.stamp.size, which);

    /* Records that are about to move still lie in what will be the gap before them. */
    if (which == GAP_BEFORE_RECORDS && grown.capacity != entry_of(array, member)->capacity)
        return (struct area){0};
    return area_in(gap, which, bytes);
}

static uint64_t bytes_needed(const struct array *array, unsigned count)
{
    return (uint64_t)MIN(count, array->env->tuning.most_copies ?: count) * array->label->block_size;
}

struct area copies_plan_area(const struct array *array, const struct member *member, unsigned count,
                             uint64_t rows)
{
    uint64_t need = bytes_needed(array, count);
    struct area old = copies_area_of(array, member);
    uint64_t bytes = MAX(need, area_bytes(old));
    struct area before = fit(array, member, bytes, rows, GAP_BEFORE_RECORDS);
    struct area after = fit(array, member, bytes, rows, GAP_AFTER_RECORDS);

    if (area_bytes(before) >= need &&
        (area_bytes(after) < need || area_bytes(area_overlap(old, before))))
        return before;
    return area_bytes(before) > area_bytes(after) && area_bytes(after) < need ? before : after;
}

/* The files on this one's filesystem that hold copies, itself included. */
static unsigned count_sharers(const struct array *array, const struct disk *file)
{
    unsigned count = 0;

    FOR_EACH_PARITY (array, member) {
        const struct mirror *mirror = mirror_of(array, member);

        count += member->active && share_a_filesystem(member->metadev, file);
        count += mirror && mirror->disk->open && share_a_filesystem(mirror->disk, file);
    }
    return MAX(count, 1);
}

/* The size that a file should have for `need` bytes of copies, or 0 if it is to stay as it is. The
 * copies on a filesystem leave as much free as they take, since a full one would stop a volume. */
static uint64_t size_for(const struct array *array, const struct member *member, uint64_t need,
                         uint64_t rows)
{
    uint64_t room = disk_find_room(member->metadev).free;
    struct area after = fit(array, member, need, rows, GAP_AFTER_RECORDS);
    uint64_t has =
        MAX(area_bytes(after), area_bytes(fit(array, member, need, rows, GAP_BEFORE_RECORDS)));
    uint64_t share =
        round_down((room / count_sharers(array, member->metadev) + area_bytes(after)) / 2, MIB);

    /* Some filesystems do not tell their size. */
    if (room && share < need && share <= has + MIB)
        return 0;
    return round_up(after.start + (room ? MIN(share, need) : need), MIB) + LABEL_AREA_BYTES;
}

void copies_extend_files(struct array *array, unsigned count, uint64_t rows)
{
    struct metadev_growth growth = {.array = array};
    uint64_t need = bytes_needed(array, count);

    FOR_EACH_PARITY (array, member)
        if (member->active && member->metadev->info.can.resize &&
            area_bytes(copies_plan_area(array, member, count, rows)) < need)
            growth.sizes[member->index - array->k] = size_for(array, member, need, rows);
    parity_grow_metadevs(&growth);
}

bool copies_are_in_the_way(const struct array *array, const struct member *member, uint64_t rows)
{
    struct entry grown = entry_grown(array, member, rows);

    return area_bytes(copy_area(array->label, &grown, rows, member->metadev->info.stamp.size)) <
           area_bytes(copies_area_of(array, member));
}

/* Zeros are not written again, so that a sparse file stays so. */
static int erase_range(struct array *array, struct disk *disk, uint64_t start, uint64_t end)
{
    int result = 0;

    end = MIN(end, round_down(disk->info.stamp.size, PAGE_BYTES));
    for (uint64_t length; !result && start < end; start += length) {
        length = MIN(end - start, ERASE_BYTES);

        uint8_t *bytes = arena_take_surely(array->env->metadata, length);

        if (disk_read(disk, bytes, start, length) || !is_all_zeros(bytes, length))
            result = disk_write(disk, memset(bytes, 0, length), start, length);
        arena_give(array->env->metadata, bytes, length);
    }
    return result;
}

int copies_erase(struct array *array, struct disk *metadev, struct area area, struct area except)
{
    struct area kept = area_overlap(area, except);

    if (area_bytes(kept) == area_bytes(area))
        return 0;
    return erase_range(array, metadev, area.start, kept.start)
               ?: erase_range(array, metadev, MAX(area.start, kept.end), area.end)
                      ?: disk_flush(metadev);
}

/* A release that does not know of the copies forgets their area, and so can a power cut while it
 * moves. So both gaps are erased as far as an area can reach, unless they may hold a stranger's
 * bytes. Parity gives a block away wherever the rest of its row is zeros. */
int copies_erase_traces(struct array *array, const struct member *member)
{
    const struct label *label = array->label;
    const struct entry *entry = entry_of(array, member);
    uint64_t reach = 0;
    uint64_t parity = geometry_data_offset(label, member->index);
    uint64_t covered = label->recorded_rows * label->block_size;
    int result = 0;

    FOR_EACH_BARE_DATA (array, data) {
        struct partitions *partitions = NEW(struct partitions, 1);

        copies_find_partitions(array, data, partitions);
        for (unsigned n = 0; n < partitions->count; n++) {
            uint64_t start = round_down(partitions->starts[n], PAGE_BYTES);

            if (!result && member->identified && member->disk->writable)
                result = erase_range(array, member->disk, parity + start,
                                     parity + MIN(start + HEAD_BYTES, covered));
        }
        reach += partitions->count * (HEAD_BYTES + label->block_size) + TAIL_BYTES;
        free(partitions);
    }
    if (result || !member->labelled)
        return result;
    for (enum gap which = 0; which <= GAP_AFTER_RECORDS; which++) {
        struct area area = fit(array, member, reach, geometry_rows(label), which);

        if (!(entry->flags & ENTRY_SAMPLED) || member->metadev != member->disk)
            result = result ?: erase_range(array, member->metadev, area.start, area.end);
    }

    struct area area = copies_area_of(array, member);

    result = result ?: erase_range(array, member->metadev, area.start, area.end);
    result =
        result ?: erase_range(array, member->metadev, LOG_OFFSET, LOG_OFFSET + label->log_bytes);
    return result ?: disk_flush(member->metadev);
}
