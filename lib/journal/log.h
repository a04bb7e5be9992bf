/*
 * The one way in which a row gets new parity. A client's write is acknowledged when log_commit()
 * has returned 0 for all of its rows: by then a crash can no longer undo it, and every member that
 * lacks it is out in the labels.
 *
 * Two write-ahead logs stand behind it, in the same area of each metadata device. The journal
 * (journal.h) serves an online array. It counts only while the label is `live`, and `live` also
 * says that nobody else has written to the members. An offline sync must not claim that, or after a
 * crash the user's own edits would be undone as damage. So it has the redo log (redo.h).
 *
 * Calls wait.
 */
#pragma once

#include "format/record.h"
#include "journal/log_entry.h"
#include "membership/array.h"
#include "runtime/recycler.h"

#include <pthread.h>

/* A row's new state. The caller owns it, has the row locked, and holds its record. */
struct row_update {
    uint64_t row;
    struct block_record *blocks;
    uint8_t **bytes;  /* by column, in the pool; NULL for a block that is not written */
    bool unallocated; /* nothing relies on what the row holds now, so its blocks need no log */
    bool scattered;   /* its blocks do not join others in memory, so the journal gets copies */
    bool data_first;  /* its data is to be durable in place before its parity is written there */

    struct commit_wait *wait; /* the rest is the log's */
    STAILQ_ENTRY(row_update) link;
};

struct commit_wait {
    unsigned pending;
    int result;
    struct waiters waiters;
};

enum unit_state {
    UNIT_UNREAD,
    UNIT_READ,
    UNIT_CHANGED, /* since it was read */
};

/* For a job that copies the records while clients change them, a unit of rows at a time. */
struct change_watch {
    uint64_t shift, unit_rows; /* a row is in unit (row + shift) / unit_rows, if there is one */
    uint64_t unit_count;
    _Atomic uint8_t *units;   /* enum unit_state */
    _Atomic uint64_t changed; /* units */
};

/* The rows that wait for the journal on one thread, which forms its own transactions. */
struct commit_queue {
    struct array *array;
    unsigned shard;
    STAILQ_HEAD(, row_update) rows;
    unsigned queued;
    unsigned
        writers; /* clients' writes that are on their way here, or here; they count themselves */
    unsigned callers; /* of journal_commit() */
    unsigned committers;
    unsigned journaling; /* committers whose transaction is not yet durable */
    bool gathering;      /* a committer has yet to take its rows */
    int64_t round_time;  /* that the last transaction took to become durable */
    int64_t commit_time; /* that a caller has lately waited; the callers keep it */
    struct waiters gathered;
    struct recycler commits;
    char apart[CACHE_LINE_BYTES];
};

struct log {
    struct change_watch *watch; /* or NULL */

    /* The redo log. */
    STAILQ_HEAD(, row_update) queue;
    struct lock lock;
    struct log_header *unretired; /* an entry that a crash has left, or NULL */

    struct commit_queue commit_queues[1 + MAX_SHARDS];

    /* The one thing that shards share. They take their transactions' numbers and places from one
     * sequence, so the journal is the same however many wrote it. This is held for that alone, and
     * never across a wait. */
    pthread_mutex_t places;

    /* Each metadata device's journal is two halves: one is being filled while the other is
     * retired. */
    struct journal {
        int64_t oldest_commit, last_commit; /* in the half that is being filled */
        unsigned checkpointers;             /* fibers */
        unsigned first_writes; /* commits under way that may each come to owe a granule */
        unsigned half;
        uint64_t used[MAX_COLUMNS];
        unsigned entries, in_flight[2];
        uint64_t retired; /* durably, on every metadata device */
        int64_t next_full_warning;
        bool draining; /* journal_drain() is waiting */
        bool checkpoint_wanted;
        struct lock checkpoint, first_write_turn;
        struct waiters changed;
    } journal;
};

struct log *log_new(struct array *array);
/* Forgets what it knew of the last assembly. Does not wait. */
void log_reset(struct log *log);

/* Before the first write since the assembly: leaves the absent members behind, and finishes what a
 * crash has left in the redo log. -1 if the array is suspended. */
int log_begin_writes(struct array *array);
/* 0, -EIO if the array is suspended, or -ENOSPC with some rows unchanged. Offline, an unallocated
 * row counts only after a checkpoint, once the job has moved `recorded_rows` past it. */
int log_commit(struct array *array, struct row_update *updates, unsigned count);
/* Makes the parity and the records of all rows so far durable in place. -1 if the array is
 * suspended. */
int log_checkpoint(struct array *array);

/* That of the caller's thread. Does not wait. */
struct commit_queue *log_commit_queue(const struct array *array);

/* Every transaction up to this one is retired on all metadata devices. Online; does not wait. */
uint64_t log_retired(const struct array *array);

/* Whether a crash has left an entry in the redo log, and whether the row is in it. Neither
 * waits. */
bool log_needs_recovery(const struct array *array);
bool log_awaits_row(const struct array *array, uint64_t row);
/* Finishes that entry, if there is one, as log_begin_writes() does. */
int log_recover(struct array *array);
