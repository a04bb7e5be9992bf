/*
 * A stripe request: some rows in memory, on their way through this module. Clients and jobs make
 * the same request, online and offline, and each takes the steps that it needs:
 *
 *     stripe_begin()        locks the rows, and holds their records
 *     stripe_read()         reads blocks, and verifies each against its checksum       read.h
 *     stripe_reconstruct()  restores the blocks that are wrong or absent reconstruct.h
 *     stripe_encode_row()   computes parity                                            encode.h
 *     stripe_commit()       gives rows their new blocks and records, through the log
 *     repair_write()        writes restored blocks back, which changes no parity       repair.h
 *
 * This module finds that a block differs. Whether that is damage or an edit is for lib/policy.
 *
 * One fiber owns a request. Calls wait, and return 0, -EIO if the array is suspended, -ENOSPC, or
 * -EAGAIN. That means that a member or a device was dropped, and may yet write to the buffers: end
 * the request, give the buffers back unread, and start again. Loop thread only.
 */
#pragma once

#include "ends/copies.h"
#include "journal/log.h"
#include "records/marks.h"
#include "records/records.h"
#include "stripe/locks.h"

#define LOCK_BUCKETS 256

struct group_lock;

/* What an array's requests share. */
struct stripes {
    unsigned group_rows; /* rows are locked, and clients' writes gathered, in groups of so many */
    uint8_t *zeros;      /* one column of a group */
    uint8_t code[MAX_PARITY * MAX_DATA];        /* makes parity from data */
    struct block_record no_record[MAX_COLUMNS]; /* stands in for those in a widening's gap */
    struct share scratch;
    LIST_HEAD(lock_bucket, group_lock) locks[MAX_SHARDS][LOCK_BUCKETS];
    struct lock copies_lock;
    char apart[CACHE_LINE_BYTES];
    unsigned clients;    /* their requests that are in progress */
    int64_t last_client; /* when a client last made a request */
};

struct stripes *stripes_new(const struct array *array);
void stripes_free(struct stripes *stripes);

enum cell_state {
    CELL_UNREAD,
    CELL_READ,    /* and not yet verified */
    CELL_GOOD,    /* `bytes` are what the record describes, if it describes any: read or restored */
    CELL_LACKING, /* its member has it wrong, or cannot give it */
};

/* What the member gave. Restoring the block does not change this. */
enum presence {
    PRESENCE_UNREAD,
    PRESENCE_READ,
    PRESENCE_UNREADABLE,
};

/* One block of the request. */
struct cell {
    uint8_t *bytes; /* the caller may point it into the pool, to have the block put there */
    uint64_t sum;   /* of what the member gave */
    uint64_t made;  /* of what was last computed for it, or computed from */
    enum cell_state state;
    enum presence presence;

    /* Set by the caller. */
    bool to_read;  /* read and verify it */
    bool wanted;   /* the same, and restore it if need be */
    bool stale;    /* its member is known to lack it, so restore it without reading */
    bool bypass;   /* its member is slow, so read it only if it cannot be restored */
    bool given_up; /* repair it even if it may hold an edit */
    bool to_write; /* of an offline job */

    /* Set by its steps. */
    bool absent;        /* its member was out when it was to be read */
    bool faulty;        /* its member has it wrong */
    bool computed;      /* parity: `made` is from data that was verified */
    bool miscalculated; /* parity: and the record has another checksum */

    /* Set by the online policy. */
    bool healed;    /* it was faulty, and now its member has it right */
    bool undecided; /* what its member holds may be an edit, and stays */
    bool abandoned; /* it cannot be restored, and its row is about to get parity without it */
    bool unsaved;   /* what its member holds could not be saved, and stays */
};

/* Blocks, by member. */
struct counts {
    uint64_t changed[MAX_COLUMNS], damaged[MAX_COLUMNS], unknown[MAX_COLUMNS];
    uint64_t repaired[MAX_COLUMNS];
};

/* Why bytes on a member were left as they are. */
struct refusal {
    const struct member *member;
    bool occupied;      /* it passed for blank, and is not */
    struct error error; /* or else why they could not be saved */
};

enum row_access {
    ROWS_SHARED,
    ROWS_EXCLUSIVE,
    ROWS_LOCKED, /* exclusively, by the caller */
};

/* Fill in the first part, and for a job the second. Leave the rest zero. */
struct stripe {
    struct array *array;
    uint64_t first;
    unsigned count;
    enum row_access access;
    bool heals; /* online, wrong blocks are written back */

    struct slot *slot;       /* without one, room comes from the scratch arena */
    const uint64_t *rows;    /* ascending, if they need not follow `first` one by one */
    const uint8_t *place;    /* by column: where it lies in the slot */
    struct copies *copies;   /* of the ends, if they may stand in for blocks */
    struct counts *counts;   /* of what the policy finds */
    struct ranges *lost;     /* by export: what is lost only while some member is away */
    struct refusal *refusal; /* takes the reason for a write that was not made */
    bool scrubs;             /* all rows will be read, so a wrong block calls for no search */
    bool by_rows;            /* blocks to read lie row after row, whichever columns they are in */
    bool no_save;            /* the operator has given up what repairs overwrite */

    struct record_hold hold;
    struct group_lock **locks; /* one allocation holds these three */
    struct block_record **records;
    struct cell *cells;
    unsigned lock_count;
    uint8_t *scratch;
    bool troubled; /* a read has met a block that is lacking */
    uint64_t read_bytes, written_bytes;
    int64_t member_time; /* that its reads have taken, and that its commit is likely to */
};

/* Call stripe_end() whatever it returns. With a slot, every cell has its `bytes` there. */
int stripe_begin(struct stripe *stripe);
void stripe_end(struct stripe *stripe);
/* As log_commit(), for rows of the request. */
int stripe_commit(struct stripe *stripe, struct row_update *updates, unsigned count);

/* Here and in the other headers, `i` counts the request's rows. */
static inline uint64_t stripe_row(const struct stripe *stripe, unsigned i)
{
    return stripe->rows ? stripe->rows[i] : stripe->first + i;
}

static inline struct cell *stripe_cell(const struct stripe *stripe, unsigned i, unsigned column)
{
    return &stripe->cells[(size_t)i * stripe->array->columns + column];
}

static inline struct block_record *stripe_record(const struct stripe *stripe, unsigned i)
{
    return stripe->records[i];
}

static inline const struct member *stripe_member(const struct stripe *stripe, unsigned i,
                                                 unsigned column)
{
    return member_at(stripe->array, stripe_row(stripe, i), column);
}

static inline bool stripe_leaves_out(const struct stripe *stripe, unsigned i, unsigned column)
{
    return block_is_left_out(stripe->array, stripe_record(stripe, i), stripe_row(stripe, i),
                             column);
}

/* Whether the cell holds what the row's parity was computed from. */
static inline bool block_matches(const struct stripe *stripe, unsigned column, unsigned i)
{
    return stripe_cell(stripe, i, column)->state == CELL_GOOD &&
           row_is_protected(stripe->array, stripe_record(stripe, i));
}

/* Columns of room: the blocks as they are, m spare ones, and without a slot k more for new data. */
static inline size_t stripe_places(const struct array *array)
{
    return 2 * (size_t)array->columns;
}

/* May wait the first time. */
uint8_t *stripe_room(struct stripe *stripe, unsigned place, unsigned i);
uint8_t *stripe_spare(struct stripe *stripe, unsigned spare, unsigned i);
/* A block of zeros that is only to be read. Those of a group's rows are adjacent. */
uint8_t *stripe_zeros(const struct stripe *stripe, unsigned i);
/* Whether, to an online array, the block is zeros that are not on any member. */
bool stripe_is_implicit_zeros(const struct stripe *stripe, unsigned i, unsigned column);

/* Counts the time since `began` for TRACK_READ or TRACK_WRITE, also in the slot's trace, and
 * returns it. */
int64_t stripe_spent(const struct stripe *stripe, enum track track, int64_t began);
