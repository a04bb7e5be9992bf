/*
 * The journal of an online array. Rows that are waiting together form a transaction, which is
 * written to the journals of its participants and flushed, and only then written in place.
 * docs/volumes-safety.md argues why that is safe. Calls wait, and return -1 if the array is
 * suspended.
 */
#pragma once

#include "journal/journal_entry.h"
#include "journal/log.h"

/* For log.c. */
int journal_commit(struct array *array, struct row_update *updates, unsigned count);
int journal_checkpoint(struct array *array);

/* Whether there is something to retire, and writes have paused or it has waited long enough. Does
 * not wait. */
bool journal_checkpoint_is_due(const struct array *array);
/* Returns once no fiber of the journal's own is left. */
void journal_drain(struct array *array);
bool journal_has_fibers(const struct log *log);

/* The rest is for commit.c. Wakes those who wait for a fiber or a transaction to end. */
void journal_announce(struct array *array);
/* Gives a transaction its number, and each metadata device's `offsets` room for its `sizes`.
 * Returns the half, for journal_release() once the transaction is in place. */
int journal_reserve(struct array *array, const uint64_t *sizes, uint64_t *offsets,
                    struct journal_head *head);
void journal_release(struct array *array, unsigned half);
/* True if some row has no record yet. Then it waits while too many granules are owed, and
 * journal_end_first_write() must follow the commit. */
bool journal_begin_first_write(struct array *array, const struct row_update *updates,
                               unsigned count);
void journal_end_first_write(struct array *array);
