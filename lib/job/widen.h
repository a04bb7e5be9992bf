/*
 * The steps of a widening: layout/widening.h has its geometry. Each step closes some bytes to
 * clients, writes their blocks to places that nothing relies on, makes those durable, retires the
 * journal, and only then moves a position in the label. So a crash finds every row whole, in its
 * old place or its new one. A step runs only while every member is in service: one that is out
 * could not tell from the records what it has missed.
 *
 * Calls wait, and return as the jobs of job.h do. Loop thread only.
 */
#pragma once

#include "job/job.h"
#include "stripe/stripe.h"

/* Frees the work areas. */
int widen_clear(struct job *job);
/* Gives all the data its new rows. */
int widen_move(struct job *job);

/* Some rows on their way through a step. */
struct widen_batch {
    struct job *job;
    const struct label *next; /* as it will be after the step */
    uint64_t first;
    struct slot slot; /* its `rows` are those of the batch */
    uint8_t place[MAX_COLUMNS];
};

/* Both return as stripe/stripe.h says, or -1 if the job has failed. */
/* Copies the blocks that the next label has elsewhere. Needs `columns` + m columns. */
int relocate_rows(struct widen_batch *batch);
/* Makes new rows from old ones. Needs `columns` more. */
int restripe_rows(struct widen_batch *batch);
