/*
 * Timed runs of batches through compute, from host memory to host memory, and the engines for them.
 * The caller's thread only.
 */
#pragma once

#include "engine/compute.h"

#include <stdatomic.h>

/* Engines that have nothing in common with any others, with noise in their memory. */
struct stand {
    struct loop *loop;
    struct pool *pool;
    struct compute *compute;
    struct compute_options options;
    size_t next_offset[1 + MAX_DEVICES]; /* where the latest batch ends in each engine's memory */
    struct error *error;                 /* of every call here */
    bool failed;
};

/* It is an error if a device is dropped, then or later. If this fails, do not close it. */
int stand_open(struct stand *stand, const struct compute_options *options, struct error *error);
void stand_close(struct stand *stand);

struct drill {
    unsigned k, m;
    size_t block_size;
    bool decodes;   /* the first m members are lost */
    unsigned depth; /* slots in flight; 0, which is then replaced: as many as a job has */
    int64_t duration;
    struct trace *trace; /* or NULL */
    /* NULL, or counts the rows of a rival that runs meanwhile. The CPU then takes no batches. */
    const atomic_size_t *rival_rows;

    /* Results. */
    unsigned rows;     /* in the largest batch */
    double rate;       /* data bytes a second */
    double cores;      /* the whole process's CPU time over the time that passed */
    double cpu_share;  /* of the bytes */
    double rival_rate; /* over the same time */
};

/* Runs the loop. Once the clock has stopped, the batches that are still in flight are recomputed in
 * full; it is an error if one is wrong. */
int drill_run(struct stand *stand, struct drill *drill);
