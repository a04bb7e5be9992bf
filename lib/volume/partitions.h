/*
 * Where the partitions of an exported data member begin, by its MBR or GPT. No checksum of a table
 * is checked, since a start that is not real costs only some reading. Loop thread only.
 */
#pragma once

#include "array/state.h"

#define MAX_STARTS 256

struct partitions {
    uint64_t starts[MAX_STARTS]; /* in bytes. The first is 0, for the member itself. */
    unsigned count;
    bool gpt;
};

/* Waits. What cannot be read has no partitions. */
void partitions_read(struct partitions *partitions, struct array *array,
                     const struct member *member);
/* Whether a write to these bytes of the member can change them. Does not wait. */
bool partitions_depend_on(const struct partitions *partitions, uint64_t offset, uint64_t length);
