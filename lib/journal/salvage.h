/*
 * One row, pieced together from whichever blocks match a given record: those in logs, those in
 * place, and those that the rest restore. It serves the steps that come before the records can be
 * trusted: recovery from a crash, and the comparison of a member's ends. Owned by one fiber. Calls
 * wait, and the caller must hold no metadata buffer. Loop thread only.
 */
#pragma once

#include "format/record.h"
#include "membership/array.h"

struct salvage {
    struct array *array;
    uint64_t row;
    const struct block_record *record;
    uint8_t *bytes;             /* by column */
    bool known[MAX_COLUMNS];    /* `bytes` match the record */
    bool in_place[MAX_COLUMNS]; /* and so do the member's, by salvage_restore() */
};

/* The record must be of a protected row, and outlive the salvage. */
void salvage_begin(struct salvage *salvage, struct array *array, uint64_t row,
                   const struct block_record *record);
void salvage_end(struct salvage *salvage);
/* Keeps the block at that place in a log if it matches the record, and says whether it does. */
bool salvage_offer(struct salvage *salvage, unsigned column, struct disk *metadev, uint64_t offset);
/* Reads the row in place, and restores what is still unknown. True if every block is known. */
bool salvage_restore(struct salvage *salvage);
/* Does not wait. */
uint8_t *salvage_block(const struct salvage *salvage, unsigned column);
/* Writes whole pages from the heap. Sets `*fault` only on an error. */
void salvage_write(struct array *array, const uint8_t *bytes, size_t length, struct disk *disk,
                   uint64_t offset, int *fault);
