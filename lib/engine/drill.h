/* A timed run of encoding through compute, from host memory to host memory, for `bench`. */
#pragma once

#include "engine/compute.h"

struct drill {
    struct loop *loop;
    struct compute *compute;
    unsigned k, m;
    size_t block_size;
    unsigned depth; /* slots in flight; one engine must have room for them all */
    int64_t duration;

    /* Results. */
    unsigned rows; /* in a batch */
    double rate;   /* data bytes a second */
    double cores;  /* the whole process's CPU time over the time that passed */
};

/* Runs the loop. The slots' memory should hold random data. Once the clock has stopped, the last
 * batch of each slot is recomputed in full; it is an error if one is wrong. */
int drill_run(struct drill *drill, struct error *error);
