/* A set of byte ranges, in bounded memory. Its owner's thread only. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define MAX_RANGES 1024

struct range {
    uint64_t start, end;
};

/* All zeros is the empty set. The ranges are in order, and do not touch. */
struct ranges {
    unsigned count;
    bool widened; /* past MAX_RANGES, gaps were closed: the set is larger than what was added */
    struct range *items;
};

void ranges_add(struct ranges *ranges, uint64_t start, uint64_t end);
uint64_t ranges_bytes(const struct ranges *ranges);
bool ranges_overlap(const struct ranges *a, const struct ranges *b);
void ranges_clear(struct ranges *ranges);
