/*
 * Consecutive rows in memory, which the caller has locked. Owned by one fiber. Calls wait, and
 * return 0, -EIO if the array is halted, -ENOSPC, or -EAGAIN if a member or a device hung on one of
 * the buffers: then end the span, give those buffers back unread, and start again. Loop thread
 * only.
 */
#pragma once

#include "volume/pages.h"

enum cell_state {
    CELL_UNREAD,
    CELL_READ,    /* and not yet checked */
    CELL_GOOD,    /* `bytes` are what the record describes, read or restored */
    CELL_LACKING, /* after span_fetch(): it cannot be had */
};

/* One block. */
struct cell {
    uint8_t *bytes;     /* the caller may point it into the pool, to have the block put there */
    uint64_t wrong_sum; /* of what was read, if that was faulty */
    enum cell_state state;
    bool wanted;
    bool overdue;    /* its member is known to lack it: restore and write it without reading */
    bool absent;     /* its member was out when it was to be read */
    bool faulty;     /* its member has it wrong */
    bool healed;     /* and now has it right */
    bool undecided;  /* what its member holds may be an edit, and stays: doubt.h */
    bool given_up;   /* the caller wants it mended even if it holds an edit */
    bool unsaved;    /* what its member holds may be an edit, and could not be saved */
    bool unreadable; /* and that error has yet to be counted */
};

/* Why bytes on a member were left as they are. */
struct refusal {
    const struct member *member;
    bool occupied;      /* it passed for blank, and is not */
    struct error error; /* or else why they could not be saved */
};

struct span {
    struct volume *volume;
    struct array *array;
    uint64_t first;
    unsigned count;
    struct page **pages; /* one allocation holds these three */
    struct block_record **records;
    struct cell *cells;
    unsigned page_count;
    bool heals;   /* true unless the caller says otherwise */
    bool scrubs;  /* all the rows will be read, so a wrong block calls for no further search */
    bool no_save; /* the operator has given up what repairs overwrite */
    struct refusal *refusal; /* a job's, or NULL */
    struct slot *slot;       /* a job's; without one, room comes from the scratch arena */
    uint8_t *scratch;

    uint64_t read_bytes, written_bytes;
};

/* Columns of room: the blocks as they are, new parity, and, without a slot, new data. */
static inline size_t span_places(const struct array *array)
{
    return 2 * (size_t)array->columns;
}

/* Call span_end() whatever it returns. With a slot, every cell has its `bytes` there. */
int span_begin(struct span *span, struct volume *volume, uint64_t first, unsigned count,
               struct slot *slot);
void span_end(struct span *span);

static inline struct cell *span_cell(const struct span *span, unsigned i, unsigned column)
{
    return &span->cells[(size_t)i * span->array->columns + column];
}

static inline struct block_record *span_record(const struct span *span, unsigned i)
{
    return span->records[i];
}

struct page *span_page(const struct span *span, unsigned i);
/* May wait the first time. */
uint8_t *span_room(struct span *span, unsigned place, unsigned i);
/* A block of zeros that is only to be read. Those of a group's rows are adjacent. */
uint8_t *span_zeros(const struct span *span, unsigned i);
/* Whether the block is zeros that are not on any member. */
bool span_is_hollow(const struct span *span, unsigned i, unsigned column);
/* Whether the block's record is to say that it may hold an edit. */
bool span_is_undecided(const struct span *span, unsigned i, unsigned column);

/* Makes each wanted cell good or lacking: reads it and checks it, or restores it from the rest of
 * its row. It writes back what it finds wrong. */
int span_fetch(struct span *span);
/* Notes in the records what is lost or still damaged, and what no longer is. */
int span_mark(struct span *span);
