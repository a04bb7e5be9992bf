/*
 * A pass's reads, as its job's progress and against the rate limit. Only bytes that are really read
 * count, so space that was never written costs no time. Nothing here waits.
 */
#pragma once

#include "job/job.h"

struct meter {
    struct job *job;
    uint64_t counted;       /* the job's `read_bytes`, as far as they are in its progress */
    uint64_t read;          /* by this pass */
    uint64_t behind, ahead; /* the bytes of the rows that are done, and of those to come */
    uint64_t estimate;      /* of what is still to be read; part of the job's `total_bytes` */
};

/* `resumed` bytes were done by an earlier run, and at most `ahead` are still to be read. */
void meter_start(struct meter *meter, struct job *job, uint64_t resumed, uint64_t ahead);
/* Keeps the job's next read back, as if `bytes` were about to be read. */
void meter_book(struct meter *meter, uint64_t bytes);
/* Rows of `covered` bytes are done, for which `booked` were booked. */
void meter_advance(struct meter *meter, uint64_t covered, uint64_t booked);
