/*
 * An entry of a live volume's journal: a head, the same on every metadata device, and then the
 * blocks that this metadata device carries, by column and then in the order of the items.
 * docs/format.md gives the bytes. Any thread.
 */
#pragma once

#include "format/record.h"

#define MAX_HEAD_BYTES ((size_t)256 * 1024)
#define MAX_ENTRY_BYTES ((size_t)3 * 1024 * 1024)
#define COLUMN_SET_BYTES (MAX_COLUMNS / 8)

struct journal_head {
    uint64_t txn;
    uint32_t count;
    uint8_t participants[COLUMN_SET_BYTES];
};

/* One row's new record, and which of its blocks are in the journal. */
struct journal_item {
    uint64_t row;
    uint8_t columns[COLUMN_SET_BYTES];
};

/* Whole pages. */
size_t journal_head_bytes(const struct label *label, size_t count);
uint64_t journal_half_bytes(const struct label *label);
/* The most that one entry takes on one metadata device. */
size_t journal_entry_limit(const struct label *label);
/* A block bound for a member without labels is carried by every metadata device. */
bool journal_carries(const struct label *label, unsigned metadev, uint64_t row, unsigned column);

void journal_put_item(const struct label *label, uint8_t *bytes, unsigned i,
                      const struct journal_item *item, uint64_t txn,
                      const struct block_record *blocks);
/* After the items. */
void journal_seal(const struct label *label, uint8_t *bytes, const struct journal_head *head);

/* From its first page: false unless it looks like a head of this array, of a size that can be. */
bool journal_peek(const struct label *label, const uint8_t *page, struct journal_head *head);
/* Whether all of the head is intact, of this mount id, and of rows that exist. */
bool journal_verify(const struct label *label, const uint8_t *bytes,
                    const struct journal_head *head);
/* Of a head that has been verified. `blocks` may be NULL. */
void journal_get_item(const struct label *label, const uint8_t *bytes, unsigned i,
                      struct journal_item *item, struct block_record *blocks);
