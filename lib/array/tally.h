/* Adds up what the records say is wrong, given which members are out. */
#pragma once

#include "array/state.h"

/* Reads only the marked zones, and unmarks in memory those that are good again. Waits. */
void tally_take(struct array *array, struct tally *tally);
void tally_row(const struct array *array, struct tally *tally, uint64_t row,
               const struct block_record *blocks);
/* Rows of an inplace array that have no records. */
void tally_unrecorded(const struct array *array, struct tally *tally, uint64_t first, uint64_t end);
void tally_clear(struct tally *tally);
uint64_t tally_lost_bytes(const struct array *array, const struct tally *tally);
/* Adds a data member's block to the lost ranges. */
void tally_lose(const struct array *array, struct ranges *lost, unsigned column, uint64_t row);
/* Adds what a data device had past the end of its parity, if that device is gone. */
void tally_lose_uncovered(const struct array *array, const struct member *member,
                          struct ranges *lost);
/* [{"member", "offset", "length"}] */
json_t *lost_json(const struct array *array, const struct ranges *lost);
