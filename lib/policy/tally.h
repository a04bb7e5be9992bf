/* Adds up what the records say is wrong, given which members are out. */
#pragma once

#include "policy/policy.h"

/* Counts anew. It reads only the marked zones, and unmarks in memory those that are good again.
 * Waits. */
void tally_take(struct array *array);
/* The same, if a mark or a member of an online array has changed since. */
void tally_refresh(struct array *array);
/* The bytes that would be lost if this member, which is in service, were out. Waits. */
uint64_t tally_lost_without(struct array *array, const struct member *member);

void tally_clear(struct tally *tally);
uint64_t tally_lost_bytes(const struct array *array, const struct tally *tally);
/* Adds a data member's block to the lost ranges. */
void tally_lose(const struct array *array, struct ranges *lost, unsigned column, uint64_t row);
/* Adds what a data device had past the end of its parity, if that device is gone. */
void tally_lose_uncovered(const struct array *array, const struct member *member,
                          struct ranges *lost);

/* Ranges with the names of their exports. Free `items`. */
struct range_list {
    size_t count;
    struct named_range {
        char member[MAX_NAME_BYTES + 1]; /* or the array, if it has one export */
        uint64_t offset, length;
    } * items;
};

/* `ranges` is by export. */
struct range_list tally_list(const struct array *array, const struct ranges *ranges);
