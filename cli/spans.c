#include "cli/spans.h"

#include "runtime/util.h"

void spans_add(struct spans *spans, uint64_t start, uint64_t end)
{
    if (start >= end)
        return;
    if (spans->count == spans->room) {
        spans->room = MAX(2 * spans->room, (size_t)16);
        spans->items = must(reallocarray(spans->items, spans->room, sizeof *spans->items));
    }
    spans->items[spans->count++] = (struct range){start, end};
}

static int by_start(const void *one, const void *other)
{
    const struct range *a = one, *b = other;

    return (a->start > b->start) - (a->start < b->start);
}

void spans_settle(struct spans *spans)
{
    struct range *items = spans->items;
    size_t last = 0;

    if (!spans->count)
        return;
    qsort(items, spans->count, sizeof *items, by_start);
    for (size_t i = 1; i < spans->count; i++)
        if (items[i].start <= items[last].end)
            items[last].end = MAX(items[last].end, items[i].end);
        else
            items[++last] = items[i];
    spans->count = last + 1;
}

bool spans_first(const struct spans *spans, struct range within, struct range *found)
{
    size_t low = 0, high = spans->count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (spans->items[middle].end <= within.start)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == spans->count)
        return false;
    *found = (struct range){MAX(spans->items[low].start, within.start),
                            MIN(spans->items[low].end, within.end)};
    return found->start < found->end;
}

void spans_clear(struct spans *spans)
{
    free(spans->items);
    *spans = (struct spans){0};
}
