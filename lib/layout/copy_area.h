/*
 * Where a metadata device keeps its copies of the data members' ends. It has two gaps that nothing
 * else uses:
 *
 *     label | log | parity | gap | records | records again | gap | label
 *
 * The area lies in one of them, as slots of one block each. Any thread.
 */
#pragma once

#include "format/label.h"

/* Bytes of a metadata device. Both are multiples of the block size. */
struct area {
    uint64_t start, end;
};

enum gap {
    GAP_BEFORE_RECORDS,
    GAP_AFTER_RECORDS,
};

static inline uint64_t area_bytes(struct area area)
{
    return area.end - area.start;
}

static inline bool area_holds(struct area area, uint64_t offset)
{
    return offset >= area.start && offset < area.end;
}

struct area area_overlap(struct area a, struct area b);
/* In a metadata device of that size, with parity for `rows`. */
struct area copy_area_gap(const struct label *label, const struct entry *entry, uint64_t rows,
                          uint64_t metadev_size, enum gap gap);
/* The entry's area, less whatever parity, records or labels have taken from it. */
struct area copy_area(const struct label *label, const struct entry *entry, uint64_t rows,
                      uint64_t metadev_size);
