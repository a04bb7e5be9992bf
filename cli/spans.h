/* A set of byte ranges that, unlike `struct ranges`, stays exact however many it holds. */
#pragma once

#include "runtime/ranges.h"

#include <stddef.h>

/* All zeros is the empty set. */
struct spans {
    size_t count, room;
    struct range *items;
};

/* In any order. Does nothing for an empty range. */
void spans_add(struct spans *spans, uint64_t start, uint64_t end);
/* Sorts the ranges, and joins those that touch. */
void spans_settle(struct spans *spans);
/* Of a settled set: the first of its bytes that lie in `within`, as one range. False if none do. */
bool spans_first(const struct spans *spans, struct range within, struct range *found);
void spans_clear(struct spans *spans);
