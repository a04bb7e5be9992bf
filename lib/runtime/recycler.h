/*
 * Heap memory that is kept when it is given back, so that once a load has peaked, its requests
 * allocate nothing. All zeros is an empty recycler. One thread only.
 */
#pragma once

#include <stddef.h>

#define RECYCLER_SIZES 24

struct recycler {
    struct recycled *idle[RECYCLER_SIZES]; /* a list for each size */
    size_t idle_bytes;
};

/* Dirty memory; never NULL. Give it back with the same `bytes`, to any recycler. */
void *recycler_take(struct recycler *recycler, size_t bytes);
void recycler_give(struct recycler *recycler, void *memory, size_t bytes);
/* Frees all that is idle. */
void recycler_empty(struct recycler *recycler);
