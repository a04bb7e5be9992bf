#include "runtime/ranges.h"

#include "runtime/util.h"

/* Puts `range` in the place of the items from `from` up to `to`. */
static void splice(struct ranges *ranges, unsigned from, unsigned to, struct range range)
{
    memmove(&ranges->items[from + 1], &ranges->items[to], (ranges->count - to) * sizeof range);
    ranges->items[from] = range;
    ranges->count = ranges->count + 1 - (to - from);
}

static void close_smallest_gap(struct ranges *ranges)
{
    const struct range *items = ranges->items;
    unsigned best = 0;

    for (unsigned i = 1; i + 1 < ranges->count; i++)
        if (items[i + 1].start - items[i].end < items[best + 1].start - items[best].end)
            best = i;
    splice(ranges, best, best + 2, (struct range){items[best].start, items[best + 1].end});
    ranges->widened = true;
}

void ranges_add(struct ranges *ranges, uint64_t start, uint64_t end)
{
    if (start >= end)
        return;
    if (!ranges->items)
        ranges->items = NEW(struct range, MAX_RANGES + 1);

    struct range range = {start, end};
    unsigned to = ranges->count;

    while (to > 0 && ranges->items[to - 1].start > end)
        to--;

    unsigned from = to;

    for (; from > 0 && ranges->items[from - 1].end >= start; from--) {
        range.start = MIN(range.start, ranges->items[from - 1].start);
        range.end = MAX(range.end, ranges->items[from - 1].end);
    }
    splice(ranges, from, to, range);
    if (ranges->count > MAX_RANGES)
        close_smallest_gap(ranges);
}

uint64_t ranges_bytes(const struct ranges *ranges)
{
    uint64_t bytes = 0;

    for (unsigned i = 0; i < ranges->count; i++)
        bytes += ranges->items[i].end - ranges->items[i].start;
    return bytes;
}

bool ranges_overlap(const struct ranges *a, const struct ranges *b)
{
    for (unsigned i = 0, j = 0; i < a->count && j < b->count;)
        if (a->items[i].end <= b->items[j].start)
            i++;
        else if (b->items[j].end <= a->items[i].start)
            j++;
        else
            return true;
    return false;
}

void ranges_clear(struct ranges *ranges)
{
    free(ranges->items);
    *ranges = (struct ranges){0};
}
