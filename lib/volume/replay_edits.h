/*
 * A data member may have been written to directly between a crash and the replay, as by a mount or
 * a check of its filesystem. So where the replay is to write a block that holds neither its old
 * bytes nor any that the journal gives it, those are saved first. A member that is known to have
 * been edited is left as it is. Loop thread only.
 */
#pragma once

#include "volume/pages.h"

/* Start from zeros. */
struct replay_edits {
    struct replayed_block *blocks;
    size_t count, room;
};

/* The journal has a version of this block of a data member. Call it in the order of the
 * batches. Does not wait. */
void edits_note(struct replay_edits *edits, uint64_t row, unsigned column, uint64_t sum);
/* Whether one that was noted has this checksum. Takes NULL. Does not wait. */
bool edits_has_version(const struct replay_edits *edits, uint64_t row, unsigned column,
                       uint64_t sum);
/* After all have been noted, and before any is replayed. `edited` is by member. Waits. -1 if the
 * array is halted. */
int edits_save(struct replay_edits *edits, struct volume *volume, const bool *edited);
/* Whether the block must stay as it is. Does not wait. */
bool edits_spare(const struct replay_edits *edits, uint64_t row, unsigned column);
void edits_free(struct replay_edits *edits);
