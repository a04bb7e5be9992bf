#include "layout/copy_area.h"

#include "layout/geometry.h"

struct area area_overlap(struct area a, struct area b)
{
    struct area both = {MAX(a.start, b.start), MIN(a.end, b.end)};

    return both.start < both.end ? both : (struct area){0};
}

struct area copy_area_gap(const struct label *label, const struct entry *entry, uint64_t rows,
                          uint64_t metadev_size, enum gap gap)
{
    uint64_t start = geometry_parity_end(label, entry, rows), end = entry->records_offset;

    if (gap == GAP_AFTER_RECORDS) {
        start = MAX(start, geometry_metadev_bytes(label, entry) - LABEL_AREA_BYTES);
        end = UINT64_MAX;
    }
    start = round_up(start, label->block_size);
    end = round_down(MIN(end, geometry_label_offset(1, metadev_size)), label->block_size);
    return (struct area){start, MAX(start, end)};
}

struct area copy_area(const struct label *label, const struct entry *entry, uint64_t rows,
                      uint64_t metadev_size)
{
    const struct metadev_copies *copies = &entry->copies;
    struct area noted = {copies->offset,
                         copies->offset + (uint64_t)copies->slots * label->block_size};
    struct area before =
        area_overlap(noted, copy_area_gap(label, entry, rows, metadev_size, GAP_BEFORE_RECORDS));
    struct area after =
        area_overlap(noted, copy_area_gap(label, entry, rows, metadev_size, GAP_AFTER_RECORDS));

    return area_bytes(before) > area_bytes(after) ? before : after;
}
