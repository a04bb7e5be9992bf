/*
 * How an offline job writes the cells that are marked `to_write`, and what it does about the bytes
 * that they replace. Calls wait, use the first spare column, and return as a pass's `visit`.
 */
#pragma once

#include "job/job.h"

/* Before the blocks are restored: saves them as the request has read them, or else what can be read
 * of them, unless the job's request says not to. It does not fail the job. */
int overwrite_save(struct job *job, struct stripe *stripe, const struct member *member,
                   struct error *error);
/* Fails the job unless each sector holds zeros, or already what is to be written. */
int overwrite_guard(struct job *job, struct stripe *stripe, const struct member *member);
/* Likewise for the pages where a parity member is to keep the zone's records from `first_row`
 * on. */
int overwrite_guard_records(struct job *job, const struct record_hold *zone,
                            const struct member *member, uint64_t first_row);
/* Writes them, on every member, but does not flush them. */
int overwrite_blocks(struct job *job, struct stripe *stripe);
/* Then: flushes, reads back, and clears `to_write` where the write did not last. */
int overwrite_confirm(struct job *job, struct stripe *stripe, const struct member *member);
