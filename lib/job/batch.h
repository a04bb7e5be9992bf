/*
 * Some rows of a window, in one slot: read, computed, and written. Owned by one fiber. Calls here
 * wait. They return 0, -1 if the job has failed, or -EAGAIN if the batch must start again in a new
 * slot, because a member or a device has been dropped. Loop thread only.
 */
#pragma once

#include "array/window.h"
#include "job/job.h"

enum presence {
    PRESENCE_UNREAD,
    PRESENCE_READ,
    PRESENCE_UNREADABLE,
};

struct batch_block {
    uint64_t sum;  /* of what was read */
    uint64_t made; /* of what was computed for it */
    enum presence presence;
    bool to_write;
};

struct batch {
    struct job *job;
    struct array *array;
    struct window *window;
    const uint64_t *rows; /* ascending */
    unsigned count;
    struct slot slot;
    const uint8_t *place; /* each column's place in the slot; m spare ones follow the last column */
    struct batch_block *blocks;
    struct counts counts; /* join the job's when the batch is done */
};

/* `i` is an index into `rows`. */
static inline struct batch_block *batch_block(const struct batch *batch, unsigned column,
                                              unsigned i)
{
    return &batch->blocks[(size_t)i * batch->array->columns + column];
}

static inline struct block_record *batch_record(const struct batch *batch, unsigned i)
{
    return window_row(batch->window, batch->rows[i]);
}

uint8_t *batch_bytes(const struct batch *batch, unsigned column, unsigned i);
uint8_t *batch_spare(const struct batch *batch, unsigned spare, unsigned i);

/* Reads those blocks of `columns` that are still unread, on the rows in `only` (NULL: all). A
 * member that is not readable stays unread. */
int batch_read(struct batch *batch, const bool *columns, const bool *only);
/* Writes the blocks that are marked `to_write`, but does not flush them. */
int batch_write(struct batch *batch);

/* What to compute. Inputs get their `sum`, and outputs their `made`. */
struct plan {
    unsigned inputs, sources, outputs;
    uint8_t input[MAX_COLUMNS], output[MAX_PARITY];
    bool sums_only;
};

/* Adds the columns that have been read, in order. */
void plan_add_read(struct plan *plan, const struct batch *batch);
/* The first k inputs must be the sources. */
void plan_add_output(struct plan *plan, const struct array *array, unsigned column);
/* Runs it on the slot's engine. The CPU confirms each checksum that contradicts a record. */
int batch_compute(struct batch *batch, const struct plan *plan);
/* Takes the checksums of the outputs on the CPU, and drops a device that reported others. */
int batch_confirm_outputs(struct batch *batch, const struct plan *plan);
/* Runs it on one row, on the CPU, with the outputs in the spare columns. A source that is not
 * `usable` counts as zeros, and keeps its `sum`; NULL means that all are. */
void batch_compute_row(struct batch *batch, unsigned i, const struct plan *plan,
                       const bool *usable);
/* Drops the slot's engine. Returns -EAGAIN. */
int batch_accuse(struct batch *batch, const char *cause);
/* Takes the checksums of all that has been read of one row, on the CPU. */
void batch_hash_row(struct batch *batch, unsigned i);
/* A file that differs though it seemed untouched may just have been edited, so look again. */
void batch_doubt(struct batch *batch);
