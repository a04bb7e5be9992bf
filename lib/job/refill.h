/* The writing half of a rebuild: restores every block of the targets. Loop thread only. */
#pragma once

#include "job/pass.h"
#include "job/read_only.h"

/* Start from zeros, and fill in the part after `pass`. */
struct refill {
    struct pass pass;
    bool target[MAX_COLUMNS];
    bool empty[MAX_COLUMNS]; /* a new file, whose holes need no zeros written to them */
    bool new_metadev;        /* some metadata device needs all the records */
    struct last_blocks held;
    uint64_t room_checked_to; /* a row */
};

/* Waits. */
int refill_run(struct refill *refill, struct job *job);
