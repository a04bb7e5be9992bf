/* One row of a batch that has been read and hashed: what is wrong in it, and restoring that. */
#pragma once

#include "job/batch.h"

enum verdict {
    VERDICT_UNSEEN, /* not read, or its member is out */
    VERDICT_SAME,
    VERDICT_CHANGE,
    VERDICT_DAMAGE, /* also unreadable */
    VERDICT_UNKNOWN,
};

enum outlook {
    OUTLOOK_UNEXAMINED, /* parity was not read */
    OUTLOOK_RESTORABLE,
    OUTLOOK_LOST,
};

enum verdict block_verdict(const struct batch *batch, unsigned column, unsigned i);
/* Whether it was read, and is what the row's parity was computed from. */
bool block_matches(const struct batch *batch, unsigned column, unsigned i);
/* The same; or it should be zeros, which are known from the checksum alone; or row_find_copies()
 * has found a copy of it. */
bool block_is_known(const struct batch *batch, unsigned column, unsigned i);
/* Of a block that differs. */
bool damage_may_be_edit(const struct batch *batch, unsigned column, unsigned i);
/* The print of what was read. */
uint32_t block_print(const struct batch *batch, unsigned column, unsigned i);

/* If a data block of the row is not known, reads the copies of the ends, once in a job. Waits. */
void row_find_copies(struct batch *batch, unsigned i);
/* Once everything readable has been read, and row_find_copies() has looked. */
enum outlook row_outlook(const struct batch *batch, unsigned i);
/* Adds the row's verdicts to the batch's counts. */
void row_count(struct batch *batch, unsigned i);
/* The row's record, with its verdicts noted. */
void row_marks(const struct batch *batch, unsigned i, enum outlook outlook,
               struct block_record *blocks);
/* Puts a record in the window, if it differs from the one there. */
void row_update(struct batch *batch, unsigned i, const struct block_record *blocks);
/* Lists, in the job, what a row that cannot be restored takes from the members that are out. */
void row_list_lost(struct batch *batch, unsigned i);

/* Rebuilds the `wanted` blocks on the CPU. Each that passes its checksum replaces what was read,
 * and then matches. Waits. */
void row_restore(struct batch *batch, unsigned i, const bool *wanted);
/* Computes parity from the data as it is in the batch, on the CPU, into the spare columns. */
void row_encode(struct batch *batch, unsigned i);
