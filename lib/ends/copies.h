/*
 * Copies of the data members' ends: which blocks deserve one, and where the metadata devices have
 * them. No index is stored. A slot is known by its checksum alone, so a stale, torn or rotten copy
 * is never wrong, only missing. Loop thread only.
 */
#pragma once

#include "ends/partitions.h"
#include "layout/copy_area.h"

struct end_block {
    uint64_t sum, row;
    uint8_t column;
    uint8_t depth; /* the logarithm of its distance from an end */
};

/* Start from zeros. */
struct copies {
    struct array *array;
    struct end_block *blocks; /* the most valuable first; none is zeros, and no two are alike */
    unsigned count;
    unsigned omitted; /* to bound the memory */
    uint64_t digest;  /* of all their checksums; never 0 */
    uint32_t *by_sum; /* indices into `blocks` */
    uint64_t *places; /* see copies_place() */
};

/* These three do not wait. The first leaves out the starts of partitions. */
bool is_outer_end_row(const struct array *array, unsigned column, uint64_t row);
/* Where a parity member's metadata device has block `n`, or 0. */
uint64_t *copies_place(const struct copies *copies, unsigned n, const struct member *member);
/* The block with that checksum, if some metadata device has it; else -1. */
int copies_find(const struct copies *copies, uint64_t sum);

/* Lists the blocks, from the records on the metadata devices and each data member's `partitions`.
 * If a member is out, or its partition table has changed since the records, its ends are not known.
 * Then all that the slots hold is listed too, so that no copy is given up. -1 if the array is
 * suspended. */
int copies_list(struct copies *copies, struct array *array, const struct partitions *partitions);
/* Reads the slots of `area` outside `except`, and notes the places of blocks that have none yet.
 * `junk`, unless NULL, gets a bit for each other slot that is not zeros. */
void copies_scan(struct copies *copies, const struct member *member, struct area area,
                 struct area except, uint8_t *junk);
/* Finds whatever the slots of all readable metadata devices hold. It needs no partition table. */
void copies_load(struct copies *copies, struct array *array);
void copies_free(struct copies *copies);

/* Each gives block `n`, if it can read it and the checksum is right: from a metadata device, and
 * from its own member. Otherwise `bytes` is left alone. A copy that fails is forgotten. */
bool copies_read(struct copies *copies, unsigned n, uint8_t *bytes);
bool copies_read_original(const struct copies *copies, unsigned n, uint8_t *bytes);
