/*
 * The write path. Rows that are waiting together form a batch, which is written to the journal on
 * every home and flushed, and only then written in place. Everything here waits, and returns -1 if
 * the array is halted. Loop thread only.
 */
#pragma once

#include "format/journal_entry.h"
#include "volume/ends.h"

/* A row's new state. The caller owns it, has the row locked, and holds its page. */
struct row_update {
    uint64_t row;
    struct page *page;
    struct block_record *blocks;
    uint8_t **bytes; /* by column, in the pool; NULL for a block that is not written */
    bool fresh;      /* the row holds nothing yet, so its blocks need no journal */
    bool scattered;  /* its blocks do not join others in memory, so the journal gets copies */

    struct commit_wait *wait; /* the rest is the journal's */
    STAILQ_ENTRY(row_update) link;
};

/* Returns once the rows are durable and in place; or -EIO, or -ENOSPC with some unchanged. */
int journal_commit(struct volume *volume, struct row_update *updates, unsigned count);
/* Flushes and retires every batch so far. */
int journal_checkpoint(struct volume *volume);
/* Whether a checkpoint has anything to do. Does not wait. */
bool journal_is_dirty(const struct volume *volume);
/* Gives a batch its number, and each home's `offsets` room for its `sizes`. Returns the half, for
 * journal_release() once the batch is in place. */
int journal_reserve(struct volume *volume, const uint64_t *sizes, uint64_t *offsets,
                    struct journal_head *head);
void journal_release(struct volume *volume, unsigned half);
/* True if some row has no record yet. Then it waits while too many granules are owed, and
 * journal_end_first_write() must follow the commit. */
bool journal_begin_first_write(struct volume *volume, const struct row_update *updates,
                               unsigned count);
void journal_end_first_write(struct volume *volume);
/* Compares the ends, and applies, in order, the batches that are not retired. */
int journal_replay(struct volume *volume, struct ends *ends);
