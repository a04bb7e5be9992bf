/*
 * What the CPU recomputes of a work that a device has done, and whether the two agree. Any thread.
 */
#pragma once

#include "engine/engine.h"

#define CHECK_PARTS 2
#define CHECK_ONE_IN 512

/* A work for the CPU, which writes nothing but its own sums, and what those must equal. */
struct check_part {
    struct work work;
    const uint64_t *expected[MAX_COLUMNS + MAX_PARITY]; /* for each column, or NULL */
};

struct check {
    unsigned count;
    struct check_part parts[CHECK_PARTS];
};

enum scrutiny {
    CHECK_SAMPLE, /* some of the product, and some of the checksums */
    CHECK_MIX,    /* every checksum, and one random sum of the outputs, which must be kept */
    CHECK_ALL,
};

/* `done` must outlive the check. */
void check_plan(struct check *check, const struct work *done, enum scrutiny scrutiny,
                uint64_t random);

/* Once the CPU has done every part: do they agree? Frees what check_plan() allocated. */
bool check_finish(struct check *check);

/* The whole check, on the calling thread, which must not be the loop's. */
static inline bool check_here(const struct work *done, bool all, uint64_t random)
{
    struct check check;

    check_plan(&check, done, all ? CHECK_ALL : CHECK_SAMPLE, random);
    for (unsigned p = 0; p < check.count; p++)
        cpu_work(&check.parts[p].work);
    return check_finish(&check);
}
