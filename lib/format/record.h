/*
 * A row's record: the checksum and state of each of its blocks. docs/format.md gives the bytes. Any
 * thread.
 */
#pragma once

#include "format/label.h"

enum block_state {
    BLOCK_UNPROTECTED, /* no parity covers it, and `sum` means nothing */
    BLOCK_GOOD,        /* `fingerprint`, if it has one, is of what it held before */
    BLOCK_DAMAGED,     /* `fingerprint` is of the wrong bytes that were seen */
    BLOCK_LOST,        /* as damaged, in a row that could not restore it */
    BLOCK_UNKNOWN,     /* differs, by damage or by an edit; `fingerprint` is of what was seen */
    BLOCK_VOID, /* lost; `sum` and parity are of a placeholder, `fingerprint` of the right bytes */
    BLOCK_REWRITTEN, /* was void, and now holds something that the next sync takes in */
    BLOCK_UNWRITTEN, /* striped: zeros, and what is on the member means nothing */
    BLOCK_STATES,
};

/* Fingerprints that no checksum has. */
#define FINGERPRINT_UNREADABLE 0
#define FINGERPRINT_NONE 1
#define FINGERPRINT_IN_DOUBT 0      /* of a good block that its absent member may hold edited */
#define FINGERPRINT_NEVER_WRITTEN 0 /* of an unwritten block, unlike one that was trimmed */

struct block_record {
    uint64_t sum;         /* of the bytes that the row's parity was computed from */
    uint32_t fingerprint; /* 28 bits of another checksum, to know some bytes again */
    uint32_t state;
};

uint32_t fingerprint_of(uint64_t sum);

/* A stored record has a slot for each column, unless the label's `table_k` says otherwise. */
static inline unsigned record_slots(const struct label *label)
{
    return label->table_k ? label->table_k + label->table_m : label->k + label->m;
}

/* The column that is stored in a slot; past the last if that column is gone. */
static inline unsigned record_column(const struct label *label, unsigned slot)
{
    return label->table_k && slot >= label->table_k ? slot - label->table_k + label->k : slot;
}

size_t record_bytes(const struct label *label);
unsigned records_per_page(const struct label *label);
/* Where a row's record lies in its page. */
size_t record_offset(const struct label *label, uint64_t row);

void record_encode(const struct label *label, uint64_t row, uint64_t txn,
                   const struct block_record *blocks, uint8_t *bytes);
/* False, with the outputs undefined, unless it is an intact record of that row of this array. */
bool record_decode(const struct label *label, uint64_t row, const uint8_t *bytes, uint64_t *txn,
                   struct block_record *blocks);

/* The same three for the journal, whose records have every column. */
size_t whole_record_bytes(const struct label *label);
void whole_record_encode(const struct label *label, uint64_t row, uint64_t txn,
                         const struct block_record *blocks, uint8_t *bytes);
bool whole_record_decode(const struct label *label, uint64_t row, const uint8_t *bytes,
                         uint64_t *txn, struct block_record *blocks);

/* How many of a page's records are intact. */
unsigned records_intact(const struct label *label, uint64_t page, const uint8_t *bytes);
