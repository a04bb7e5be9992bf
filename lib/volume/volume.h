/*
 * A volume: an array that is being read and written by clients. Loop thread only. The array owns
 * it. docs/volumes-safety.md argues why its writes are safe.
 */
#pragma once

#include "array/labels.h"
#include "array/partitions.h"
#include "volume/share.h"

#define LOCK_BUCKETS 256

TAILQ_HEAD(pages, page);
LIST_HEAD(page_bucket, page);

/* The records in memory: pages.h. */
struct cache {
    struct page_bucket *buckets;
    struct pages clean, dirty; /* oldest first; a clean page is listed only while it is not held */
    size_t count, dirty_count, limit;
    struct page *boundary;      /* holds row `recorded_rows`, if other rows come before it there */
    uint8_t map[MAX_MAP_BYTES]; /* the label's, and the granules that a checkpoint is yet to add */
    STAILQ_HEAD(, owed_granule) owed; /* granules.h; oldest first */
    size_t owed_count;
    uint64_t bad_copies[MAX_COLUMNS];
    struct waiters loaded;
};

/* Each home's log is two halves: one is being filled while the other is retired. journal.h. */
struct journal {
    STAILQ_HEAD(, row_update) queue;
    unsigned committers;
    unsigned first_writes; /* commits under way that may each come to owe a granule */
    unsigned half;
    uint64_t used[MAX_COLUMNS];
    unsigned entries, in_flight[2];
    uint64_t retiring; /* by the latest checkpoint, which may not have finished */
    uint64_t retired;  /* durably, on every home */
    bool checkpoint_wanted;
    struct lock checkpoint, first_write_turn;
    struct waiters changed;
};

struct edited_block {
    uint64_t row, sum;
    unsigned column;
};

/* What has been written to a block device: foreign.h. */
struct write_count {
    uint64_t sequence; /* the kernel's, for the disk; 0 if nothing is known */
    int64_t foreign;   /* bytes: the kernel's count, less `own` */
    uint64_t own, errors;
    bool exact;
};

/* What keeps a direct edit of an exported member from being undone: ends.h and doubt.h. */
struct guarded {
    struct partitions partitions;
    struct lock survey;
    struct write_count verified; /* when it last was taken to match its checksums */
    bool unverified;             /* a mount before the start need not have shown at its ends */
    bool doubted;                /* a block at its ends differed at the start, and is no rot */
    bool has_undecided;
    bool catching_up; /* it is being rebuilt, but holds its own bytes and is not to be wiped */
    bool in_use;      /* its export has been written to since the start */
};

struct volume {
    struct array *array;
    bool started;                      /* otherwise it only reads records */
    struct guarded *guarded;           /* by exported member */
    uint64_t foreign_writes[MAX_DATA]; /* moves when someone else may have written to a member */
    uint64_t rows;
    unsigned group_rows;                 /* locked and written together; they lie in one chunk */
    uint8_t *zeros;                      /* one column of a group */
    uint8_t code[MAX_PARITY * MAX_DATA]; /* makes parity from data */
    struct cache cache;
    struct journal journal;
    struct share metadata, scratch;
    LIST_HEAD(, group_lock) locks[LOCK_BUCKETS];

    unsigned users;    /* fibers that stopping must wait for */
    unsigned branches; /* fibers that requests have started */
    struct waiters idle;
    int64_t last_request, next_damage_event, next_refusal_event, next_full_warning;
    struct lock job_turn;
    uint64_t marks; /* counts changes to what the tally would say */
    uint64_t tallied_marks;
    unsigned tallied_out, tallied_unreliable;
};

struct volume *volume_new(struct array *array);
void volume_free(struct volume *volume);
void volume_enter(struct volume *volume);
void volume_leave(struct volume *volume);

/* Makes it the array's volume: fails the absent members, and replays the journal. Waits. On failure
 * the array is halted. True if it has stopped again, since a data member turned out to have been
 * edited: then assemble the array anew. */
bool volume_start(struct array *array);
/* Waits for its users. Unless the array is halted, it leaves the members needing no recovery. */
void volume_stop(struct array *array);
/* Adds up the marked rows, and the unprotected ones. Waits. */
void volume_tally(struct volume *volume, struct tally *tally);
