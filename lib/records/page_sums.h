/*
 * The checksums of pages of records, as they were last read or written. A checksum takes a 300th of
 * the room of its page, so many stay known after their pages have been evicted. All zeros is a
 * table that remembers nothing.
 */
#pragma once

#include "runtime/util.h"

struct page_sums {
    struct page_sum {
        uint64_t page, sum;
    } * slots;
    size_t count;
};

static inline void page_sum_remember(struct page_sums *sums, uint64_t page, uint64_t sum)
{
    if (sums->count)
        sums->slots[page % sums->count] = (struct page_sum){page, sum};
}

/* 0 if it is not known. */
static inline uint64_t page_sum_recall(const struct page_sums *sums, uint64_t page)
{
    const struct page_sum *slot = sums->count ? &sums->slots[page % sums->count] : NULL;

    return slot && slot->page == page ? slot->sum : 0;
}
