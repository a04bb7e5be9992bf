/* What the journal holds for the blocks of bare data members. Nothing here waits. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct replayed_block {
    uint64_t row, sum;
    size_t order;
    unsigned column;
    bool spared; /* the replay is to leave the block as it is */
};

/* Start from zeros. */
struct replay_edits {
    struct replayed_block *blocks;
    size_t count, room;
};

/* The journal has a version of this block of a data member. Call it in the order of the
 * transactions. Does not wait. */
void edits_note(struct replay_edits *edits, uint64_t row, unsigned column, uint64_t sum);

/* Whether one that was noted has this checksum. Takes NULL. Does not wait. */
bool edits_has_version(const struct replay_edits *edits, uint64_t row, unsigned column,
                       uint64_t sum);

/* Whether the block must stay as it is. Does not wait. */
bool edits_spare(const struct replay_edits *edits, uint64_t row, unsigned column);

void edits_free(struct replay_edits *edits);

/* By row, then column. After all have been noted, and before edits_spare(). */
void edits_sort(struct replay_edits *edits);
