/*
 * The pipeline. A pass walks rows a zone at a time. Several fibers each take a slot and carry one
 * batch through it, so that reading, uploading, computing and writing overlap. Between batches the
 * job can be throttled, paused, stopped and checkpointed. Loop thread only.
 */
#pragma once

#include "job/batch.h"
#include "job/meter.h"

/* Owned by the job that runs it. Fill in the first part, and leave the rest zero. */
struct pass {
    struct job *job;
    uint64_t first, end;
    bool reads[MAX_COLUMNS];  /* what a batch reads as a rule */
    bool narrow;              /* and it needs room for nothing else */
    bool writes[MAX_COLUMNS]; /* where zeros must be written, unless there is a hole */
    bool checkpoint_at_once;  /* after the first batch */

    int (*run)(struct pass *pass, struct batch *batch);
    /* The rest may be NULL. */
    bool (*skips)(struct pass *pass, uint64_t first, uint64_t end); /* without loading records */
    uint64_t (*rows_to_read)(struct pass *pass, uint64_t first, uint64_t end); /* at most */
    /* Around each batch, and while it holds no slot. A turn is ended only if it was taken. */
    bool (*take_turn)(struct pass *pass);
    void (*end_turn)(struct pass *pass);
    void (*loaded)(struct pass *pass);
    bool (*wants)(struct pass *pass, uint64_t row);
    /* The row is a hole in all of `reads` and `writes`. Is that the end of it? Must not wait. */
    bool (*passes_hole)(struct pass *pass, uint64_t row);
    /* All below `row` is durable: say so in the label in memory. NULL if it writes nothing. */
    void (*checkpoint)(struct pass *pass, uint64_t row);

    struct meter meter;
    struct window window;
    struct disk_holes holes; /* by row, from `holes_first` */
    uint64_t holes_first;
    uint8_t place[MAX_COLUMNS];
    unsigned slot_columns;
    uint64_t row_bytes;
    uint64_t next, window_end;
    uint64_t checkpoint_row;
    int64_t checkpoint_time, checkpoint_cost;
    bool failed;
};

/* Reads the batch's `reads`, and makes what was read the plan's inputs. As batch_read(). */
int pass_read(const struct pass *pass, struct batch *batch, struct plan *plan);
/* Does the row's record say that all is well, and that `reads` hold zeros there? */
bool pass_expects_zeros(struct pass *pass, uint64_t row);

/* Waits. -1 if the job has failed or must stop. */
int pass_run(struct pass *pass);
