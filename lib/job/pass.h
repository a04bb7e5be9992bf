/*
 * The pipeline. A pass walks rows a zone at a time. Several fibers each take a slot and carry one
 * stripe request through it, so that reading, uploading, computing and writing overlap. Between
 * requests the job can be throttled, paused, stopped and checkpointed. Online, it gives way to
 * clients. Loop thread only.
 */
#pragma once

#include "job/meter.h"
#include "stripe/read.h"

/* Owned by the job that runs it. Fill in the first two parts, and leave the rest zero. */
struct pass {
    struct job *job;
    uint64_t first, end;
    bool marked_only;        /* it passes over the zones in which every block is good */
    bool unrecorded_too;     /* online: it does not pass over the rows that have no records */
    bool checkpoint_at_once; /* after the first request */
    /* Returns as stripe/stripe.h says, or -1 if the job has failed. */
    int (*visit)(struct pass *pass, struct stripe *stripe);
    /* All below `row` is durable: say so in the label in memory. NULL if it writes nothing. */
    void (*checkpoint)(struct pass *pass, uint64_t row);

    /* Offline only, where the pass holds each zone's records. The functions may be NULL. */
    bool reads[MAX_COLUMNS];  /* what a request reads as a rule */
    bool narrow;              /* and it needs room for nothing else */
    bool writes[MAX_COLUMNS]; /* where zeros must be written, unless there is a hole */
    bool (*skips)(struct pass *pass, uint64_t first, uint64_t end); /* without loading records */
    void (*loaded)(struct pass *pass);
    bool (*wants)(struct pass *pass, uint64_t row);
    /* The row is a hole in all of `reads` and `writes`. Is that the end of it? Must not wait. */
    bool (*passes_hole)(struct pass *pass, uint64_t row);

    struct meter meter;
    struct record_hold zone;
    struct disk_holes holes; /* by row, from `holes_first` */
    uint64_t holes_first;
    uint8_t place[MAX_COLUMNS];
    unsigned slot_columns;
    uint64_t row_bytes;
    uint64_t next, zone_end;
    uint64_t checkpoint_row;
    int64_t checkpoint_time, checkpoint_cost;
    struct lock turn;
    bool failed;
};

/* Waits. -1 if the job has failed or must stop. */
int pass_run(struct pass *pass);

/* The end of the rows that can have records. */
uint64_t pass_rows(const struct array *array);
/* Reads the wanted cells, and offline those of `reads`. Then the policy resolves what differs. */
int pass_read(const struct pass *pass, struct stripe *stripe, enum also also);
/* Does the row's record say that all is well, and that `reads` hold zeros there? */
bool pass_expects_zeros(struct pass *pass, uint64_t row);
/* A `checkpoint` for a pass that writes, but is never resumed from the middle. */
void pass_note_nothing(struct pass *pass, uint64_t row);
