/*
 * What a batch does about the bytes that its writes are to replace, on one member. Each call uses
 * the first spare column, waits, and returns 0 or -1. Loop thread only.
 */
#pragma once

#include "job/batch.h"

/* Before the blocks are restored: saves them as the batch has read them, or else what can be read
 * of them, unless the request says not to. It does not fail the job. */
int overwrite_save(struct batch *batch, const struct member *member, struct error *error);
/* Fails the job unless each sector holds zeros, or already what is to be written. */
int overwrite_guard(struct batch *batch, const struct member *member);
/* Likewise for the pages where a parity member is to keep the window's records from `first_row`
 * on. This one needs no batch. */
int overwrite_guard_records(struct job *job, const struct window *window,
                            const struct member *member, uint64_t first_row);
/* After batch_write(): flushes, reads back, and clears `to_write` where the write did not last. */
int overwrite_confirm(struct batch *batch, struct member *member);
