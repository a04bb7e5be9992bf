/*
 * A partition that runs to the end of its disk shares that end with the disk, and so does a loop
 * device with an offset. The label there is then seen through both. Taking it for the label of the
 * wrong one would put every write at the wrong place, starting with the partition table.
 */
#include "membership/placement.h"

#include "format/record.h"
#include "layout/geometry.h"

#define MAX_PAGES_READ 8

static unsigned entry_with_size(unsigned self)
{
    return self == SELF_SPARE ? 0 : self;
}

/* Only a data member has a stamp, so a metadata device's entry has that field free. */
void placement_note(struct label *label, unsigned self, const struct disk *metadev)
{
    label->entries[entry_with_size(self)].stamp.size = metadev->info.stamp.size;
}

uint64_t placement_noted_size(const struct label *label)
{
    return label->entries[entry_with_size(label->self)].stamp.size;
}

/* The first page of records from `page` on that has been written, or UINT64_MAX. */
static uint64_t next_recorded_page(const struct label *label, uint64_t page)
{
    if (page * records_per_page(label) < label->recorded_rows)
        return page;
    if (!label->map_bytes)
        return UINT64_MAX;
    for (uint64_t granule = page / label->granule_pages; granule < 8 * (uint64_t)label->map_bytes;
         granule++)
        if (isset(label_map(label), granule))
            return MAX(page, granule * label->granule_pages);
    return UINT64_MAX;
}

static bool has_record_page(struct array_env *env, struct disk *disk, const struct label *label,
                            uint64_t page, uint64_t offset)
{
    struct block_record blocks[MAX_COLUMNS];
    uint64_t txn;
    uint8_t *bytes = arena_take_surely(env->metadata, PAGE_BYTES);
    bool found = !disk_read(disk, bytes, offset, PAGE_BYTES) &&
                 record_decode(label, page * records_per_page(label), bytes, &txn, blocks);

    arena_give(env->metadata, bytes, PAGE_BYTES);
    return found;
}

/* A record's checksum covers the array and the row, so it is intact only at its own place. */
static bool records_are_in_place(struct array_env *env, struct disk *disk,
                                 const struct label *label)
{
    unsigned reads = 0;

    for (uint64_t page = next_recorded_page(label, 0); page != UINT64_MAX && reads < MAX_PAGES_READ;
         page = next_recorded_page(label, page + 1))
        for (unsigned copy = 0; copy < geometry_page_copies(label); copy++) {
            unsigned member;
            uint64_t offset = geometry_page_place(label, page, copy, &member);

            if (member != label->self)
                continue;
            if (has_record_page(env, disk, label, page, offset))
                return true;
            reads++;
        }
    return false;
}

/* Labels from before the size was noted have 0 there. Formatting a disk leaves most of it as it
 * was, the records and the second label too. */
enum placement placement_judge(struct array_env *env, struct disk *disk, const struct label *label)
{
    uint64_t noted = placement_noted_size(label);
    struct disk_probe probe;

    if (noted && geometry_label_offset(1, noted) != geometry_label_offset(1, disk->info.stamp.size))
        return PLACEMENT_ELSEWHERE;
    if (!noted && (label->self == SELF_SPARE || !records_are_in_place(env, disk, label)))
        return PLACEMENT_UNPROVEN;
    return !disk_probe(disk, &probe) && probe.signature[0] ? PLACEMENT_REFORMATTED : PLACEMENT_HERE;
}

const char *placement_cause(enum placement placement)
{
    static const char *const causes[] = {
        [PLACEMENT_ELSEWHERE] = "ends with the label of a member that starts elsewhere, as a disk "
                                "and its last partition do; give the path of that member",
        [PLACEMENT_REFORMATTED] = "was a member, but has been formatted or partitioned since",
        [PLACEMENT_UNPROVEN] = "has a label only at its end, which may be that of a partition",
    };

    return causes[placement];
}
