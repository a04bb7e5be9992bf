/* Which rows need attention: by their records, and by the label's zones. Nothing here waits. */
#pragma once

#include "format/record.h"
#include "membership/array.h"

bool row_is_protected(const struct array *array, const struct block_record *blocks);
/* A parity that the array has gained, and that has yet to be computed for this row. */
static inline bool block_is_pending(const struct array *array, const struct block_record *blocks,
                                    unsigned column)
{
    return column > array->k && blocks[column].state == BLOCK_UNPROTECTED &&
           row_is_protected(array, blocks);
}

/* A void block that has never been read. Whatever its disk gives next is taken for the right
 * bytes, so the record must stop saying this once the member has another disk. */
static inline bool block_awaits_reading(const struct block_record *block)
{
    return (block->state == BLOCK_VOID || block->state == BLOCK_REWRITTEN) &&
           block->fingerprint == FINGERPRINT_UNREADABLE;
}

/* A block of a member that joins or leaves, which counts as zeros whatever the member holds. */
bool block_is_left_out(const struct array *array, const struct block_record *blocks, uint64_t row,
                       unsigned column);
/* Whether any block of the row is not good, pending ones aside. */
bool row_is_marked(const struct array *array, const struct block_record *blocks);
/* Of a thin layout: whether any of its blocks is more than unwritten. */
bool row_is_written(const struct array *array, const struct block_record *blocks);
bool zone_is_marked(const struct array *array, uint64_t row);
/* Takes effect on disk before any record that is stored later. */
void zone_mark(struct array *array, uint64_t row);
unsigned zone_bit(const struct array *array, uint64_t row);
