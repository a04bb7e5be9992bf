#include "format/record.h"

#include "format/cursor.h"

#include <assert.h>
#include <xxhash.h>

#define CHECKSUM_BYTES 8
#define HEADER_BYTES 16
#define BLOCK_BYTES 12
#define FINGERPRINT_BITS 28
#define FINGERPRINT_MASK ((1U << FINGERPRINT_BITS) - 1)

static_assert(HEADER_BYTES + MAX_COLUMNS * BLOCK_BYTES <= PAGE_BYTES, "a record fits a page");

static size_t bytes_for(unsigned slots)
{
    return HEADER_BYTES + (size_t)slots * BLOCK_BYTES;
}

size_t record_bytes(const struct label *label)
{
    return bytes_for(record_slots(label));
}

size_t whole_record_bytes(const struct label *label)
{
    return bytes_for(label->k + label->m);
}

uint32_t fingerprint_of(uint64_t sum)
{
    return MAX((uint32_t)sum & FINGERPRINT_MASK, FINGERPRINT_NONE + 1);
}

unsigned records_per_page(const struct label *label)
{
    return (unsigned)(PAGE_BYTES / record_bytes(label));
}

size_t record_offset(const struct label *label, uint64_t row)
{
    return row % records_per_page(label) * record_bytes(label);
}

static uint64_t checksum(const struct label *label, unsigned slots, uint64_t row,
                         const uint8_t *bytes)
{
    uint64_t seed = XXH3_64bits_withSeed(label->uuid, UUID_BYTES, row);

    return XXH3_64bits_withSeed(bytes + CHECKSUM_BYTES, bytes_for(slots) - CHECKSUM_BYTES, seed);
}

static void encode(const struct label *label, unsigned slots, uint64_t row, uint64_t txn,
                   const struct block_record *blocks, uint8_t *bytes)
{
    store_u64(bytes + CHECKSUM_BYTES, txn);
    for (unsigned c = 0; c < slots; c++) {
        store_u64(bytes + bytes_for(c), blocks[c].sum);
        store_u32(bytes + bytes_for(c) + CHECKSUM_BYTES,
                  blocks[c].state << FINGERPRINT_BITS | blocks[c].fingerprint);
    }
    store_u64(bytes, checksum(label, slots, row, bytes));
}

static bool decode(const struct label *label, unsigned slots, uint64_t row, const uint8_t *bytes,
                   uint64_t *txn, struct block_record *blocks)
{
    if (load_u64(bytes) != checksum(label, slots, row, bytes))
        return false;
    *txn = load_u64(bytes + CHECKSUM_BYTES);
    for (unsigned c = 0; c < slots; c++) {
        uint32_t tag = load_u32(bytes + bytes_for(c) + CHECKSUM_BYTES);

        blocks[c] = (struct block_record){load_u64(bytes + bytes_for(c)), tag & FINGERPRINT_MASK,
                                          tag >> FINGERPRINT_BITS};
        if (blocks[c].state >= BLOCK_STATES)
            return false;
    }
    return true;
}

void whole_record_encode(const struct label *label, uint64_t row, uint64_t txn,
                         const struct block_record *blocks, uint8_t *bytes)
{
    encode(label, label->k + label->m, row, txn, blocks, bytes);
}

bool whole_record_decode(const struct label *label, uint64_t row, const uint8_t *bytes,
                         uint64_t *txn, struct block_record *blocks)
{
    return decode(label, label->k + label->m, row, bytes, txn, blocks);
}

void record_encode(const struct label *label, uint64_t row, uint64_t txn,
                   const struct block_record *blocks, uint8_t *bytes)
{
    struct block_record stored[MAX_COLUMNS];

    for (unsigned slot = 0; label->table_k && slot < record_slots(label); slot++) {
        unsigned column = record_column(label, slot);

        stored[slot] = column < label->k + label->m ? blocks[column] : (struct block_record){0};
    }
    encode(label, record_slots(label), row, txn, label->table_k ? stored : blocks, bytes);
}

/* Only a widening has columns with no slot. Its new data columns are unwritten, and its new
 * parities have yet to be computed, unless the row is empty. */
bool record_decode(const struct label *label, uint64_t row, const uint8_t *bytes, uint64_t *txn,
                   struct block_record *blocks)
{
    struct block_record stored[MAX_COLUMNS];

    if (!label->table_k)
        return whole_record_decode(label, row, bytes, txn, blocks);
    if (!decode(label, record_slots(label), row, bytes, txn, stored))
        return false;
    for (unsigned c = 0; c < label->k + label->m; c++)
        blocks[c] =
            c < label->k || stored[label->table_k].state == BLOCK_UNWRITTEN
                ? (struct block_record){label->widening.zero_sum, FINGERPRINT_NONE, BLOCK_UNWRITTEN}
                : (struct block_record){0};
    for (unsigned slot = 0; slot < record_slots(label); slot++)
        if (record_column(label, slot) < label->k + label->m)
            blocks[record_column(label, slot)] = stored[slot];
    return true;
}

unsigned records_intact(const struct label *label, uint64_t page, const uint8_t *bytes)
{
    struct block_record blocks[MAX_COLUMNS];
    uint64_t txn, per_page = records_per_page(label);
    unsigned count = 0;

    for (uint64_t row = page * per_page; row < (page + 1) * per_page; row++)
        count += record_decode(label, row, bytes + record_offset(label, row), &txn, blocks);
    return count;
}
