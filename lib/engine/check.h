/*
 * How a work that a device has done is checked: what is computed again, and whether the two agree.
 * Any thread.
 *
 * Every work gets an audit, which the device itself runs. The audit uploads the inputs again,
 * multiplies and hashes them again, and uploads and hashes the outputs as they lie in host memory.
 * It shares no transfer, memory cell or step of arithmetic with the first run. So one fault spoils
 * at most one of the two runs, and then some pair of checksums differs:
 *
 *     A wrong bit in                               makes these differ
 *     an upload, or an input in device memory      the two checksums of that input
 *     the matrix, or the multiplication            the checksums of the two products
 *     an output once it is hashed, or a download   the product's checksum, and the host's copy's
 *     a checksum                                   that checksum and its twin
 *
 * The second upload cannot be saved, even with ECC: a bit that went up wrong shows only to
 * something that reads the host's copy again, and the CPU's time is what a device is there to save.
 *
 * A device that is wrong in the same way every time passes its own audit. The CPU's sample is for
 * that.
 */
#pragma once

#include "engine/engine.h"

#define CHECK_PARTS 2
#define CHECK_ONE_IN 512

/* What the operator is told. */
#define MISCALCULATED_IN_AUDIT "it miscalculated: a second run on it gave another result"
#define MISCALCULATED_FOR_CPU "it miscalculated: the CPU gets another result"

/* A work that writes nothing but its own sums, and what those must equal. */
struct check_part {
    struct work work;
    const uint64_t *expected[MAX_COLUMNS + MAX_PARITY]; /* for each column, or NULL */
};

struct check {
    unsigned count;
    struct check_part parts[CHECK_PARTS];
};

enum verify_level {
    CHECK_AUDIT,  /* for the device: everything */
    CHECK_SAMPLE, /* for the CPU: some of the product, and some of the checksums */
    CHECK_ALL,    /* for the CPU: everything */
};

/* `done` must outlive the check. */
void check_plan(struct check *check, const struct work *done, enum verify_level verify_level,
                uint64_t random);

/* Once every part has been done: do they agree? Frees what check_plan() allocated. */
bool check_finish(struct check *check);

/* The CPU's check, on the calling thread, which must not be the loop's. */
static inline bool check_here(const struct work *done, bool all, uint64_t random)
{
    struct check check;

    check_plan(&check, done, all ? CHECK_ALL : CHECK_SAMPLE, random);
    for (unsigned p = 0; p < check.count; p++)
        cpu_work(&check.parts[p].work);
    return check_finish(&check);
}
