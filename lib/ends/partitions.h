/*
 * Where a data member's partitions begin, by its MBR or GPT, and what they hold. No checksum of a
 * table is checked, since a start that is not real costs only some reading. Loop thread only.
 */
#pragma once

#include "ends/filesystem.h"

#define MAX_STARTS 256
/* The ends of a member: so much from each start, and so much before its end. */
#define HEAD_BYTES (32 * MIB)
#define TAIL_BYTES MIB

struct partitions {
    uint64_t starts[MAX_STARTS]; /* in bytes. The first is 0, for the member itself. */
    struct filesystem filesystems[MAX_STARTS]; /* at each start */
    unsigned count;
    bool gpt;
    bool shows_mounts; /* it holds nothing but filesystems that filesystem.h knows */
};

/* Waits. What cannot be read has no partitions. */
void partitions_read(struct partitions *partitions, struct array *array,
                     const struct member *member);
/* Whether a write to these bytes of the member can change them. Does not wait. */
bool partitions_depend_on(const struct partitions *partitions, uint64_t offset, uint64_t length);
/* Adds the rows of the ends of a member of `extent` bytes. Does not wait. */
void partitions_list_ends(const struct partitions *partitions, uint64_t extent, uint64_t block_size,
                          struct ranges *rows);
/* The same, and the rows at the head of each XFS log: all that shows a mount. Waits. */
void partitions_list_traces(const struct partitions *partitions, struct array *array,
                            const struct member *member, struct ranges *rows);
