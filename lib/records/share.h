/*
 * A volume's share of an arena that all arrays borrow from. Its loans stay out for as long as one
 * of its members hangs, so beside other volumes it may hold only half of the arena, or one loan.
 * A shard borrows from its own part of the arena, on the same terms.
 */
#pragma once

#include "membership/array.h"

/* Start from zeros. */
struct share {
    struct holding {
        size_t held;
        struct lock turn;
        struct waiters returned;
        char apart[CACHE_LINE_BYTES];
    } by_shard[1 + MAX_SHARDS];
};

/* As arena_take_surely(). Waits, first come first served. */
void *share_take(const struct array *array, struct share *share, struct arena *arena, size_t bytes);
void share_give(struct share *share, struct arena *arena, void *buffer, size_t bytes);
