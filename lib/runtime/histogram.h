/* How long things took. All zeros is an empty one. Its owner's thread only. */
#pragma once

#include <stdint.h>

/* 16 microseconds, and each four times the last, up to 16.8 seconds. */
#define HISTOGRAM_BOUNDS 11

struct histogram {
    uint64_t counts[HISTOGRAM_BOUNDS + 1]; /* the last is for what took longer */
    uint64_t nanoseconds;
};

void histogram_add(struct histogram *histogram, int64_t nanoseconds);
/* The longest time that the bucket counts, in nanoseconds. */
int64_t histogram_bound(unsigned bucket);
/* Adds the one to the other, and empties it. */
void histogram_move(struct histogram *from, struct histogram *to);
