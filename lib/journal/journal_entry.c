#include "journal/journal_entry.h"

#include "format/cursor.h"
#include "layout/geometry.h"
#include "layout/layout.h"

#include <xxhash.h>

#define CHECKSUM_AT 8
#define UUID_AT 16
#define FIELDS_AT 32
#define ITEMS_AT 64

static const uint8_t magic[CHECKSUM_AT] = {'G', 'P', 'U', 'R', 'A', 'I', 'D', 'B'};

static size_t set_bytes(const struct label *label)
{
    return divide_up(label->k + label->m, 8);
}

static size_t item_at(const struct label *label, size_t i)
{
    return ITEMS_AT + i * (sizeof(uint64_t) + set_bytes(label) + whole_record_bytes(label));
}

static size_t record_at(const struct label *label, size_t i)
{
    return item_at(label, i + 1) - whole_record_bytes(label);
}

size_t journal_head_bytes(const struct label *label, size_t count)
{
    return round_up(item_at(label, count), PAGE_BYTES);
}

uint64_t journal_half_bytes(const struct label *label)
{
    return round_down(label->log_bytes / 2, PAGE_BYTES);
}

size_t journal_entry_limit(const struct label *label)
{
    return MIN(journal_half_bytes(label), MAX_ENTRY_BYTES);
}

bool journal_carries(const struct label *label, unsigned metadev, uint64_t row, unsigned column)
{
    return column < label_first_metadev(label) || geometry_member(label, row, column) == metadev;
}

static void move_head(struct cursor *cursor, struct journal_head *head)
{
    cursor_u64(cursor, &head->txn);
    cursor_u32(cursor, &head->count);
    cursor_bytes(cursor, head->participants, sizeof head->participants);
}

/* Clients can write anything, heads included, but cannot know the mount id. */
static uint64_t checksum(const struct label *label, const uint8_t *bytes, size_t count)
{
    return XXH3_64bits_withSeed(bytes + UUID_AT, item_at(label, count) - UUID_AT, label->mount_id);
}

void journal_put_item(const struct label *label, uint8_t *bytes, unsigned i,
                      const struct journal_item *item, uint64_t txn,
                      const struct block_record *blocks)
{
    store_u64(bytes + item_at(label, i), item->row);
    memcpy(bytes + item_at(label, i) + sizeof item->row, item->columns, set_bytes(label));
    whole_record_encode(label, item->row, txn, blocks, bytes + record_at(label, i));
}

void journal_seal(const struct label *label, uint8_t *bytes, const struct journal_head *head)
{
    struct cursor cursor = cursor_writing(bytes, FIELDS_AT, ITEMS_AT);
    struct journal_head copy = *head;
    size_t used = item_at(label, head->count);

    memset(bytes, 0, ITEMS_AT);
    memset(bytes + used, 0, journal_head_bytes(label, head->count) - used);
    memcpy(bytes, magic, sizeof magic);
    memcpy(bytes + UUID_AT, label->uuid, UUID_BYTES);
    move_head(&cursor, &copy);
    store_u64(bytes + CHECKSUM_AT, checksum(label, bytes, head->count));
}

bool journal_peek(const struct label *label, const uint8_t *page, struct journal_head *head)
{
    struct cursor cursor = cursor_reading(page, FIELDS_AT, ITEMS_AT);

    if (memcmp(page, magic, sizeof magic) != 0 ||
        memcmp(page + UUID_AT, label->uuid, UUID_BYTES) != 0)
        return false;
    *head = (struct journal_head){0};
    move_head(&cursor, head);
    return head->count && journal_head_bytes(label, head->count) <= MAX_HEAD_BYTES;
}

bool journal_verify(const struct label *label, const uint8_t *bytes,
                    const struct journal_head *head)
{
    uint64_t rows = geometry_rows(label);

    if (load_u64(bytes + CHECKSUM_AT) != checksum(label, bytes, head->count))
        return false;
    for (unsigned i = 0; i < head->count; i++) {
        struct block_record blocks[MAX_COLUMNS];
        uint64_t row = load_u64(bytes + item_at(label, i));
        uint64_t txn;

        if (row >= rows ||
            !whole_record_decode(label, row, bytes + record_at(label, i), &txn, blocks))
            return false;
    }
    return true;
}

void journal_get_item(const struct label *label, const uint8_t *bytes, unsigned i,
                      struct journal_item *item, struct block_record *blocks)
{
    uint64_t txn;

    *item = (struct journal_item){.row = load_u64(bytes + item_at(label, i))};
    memcpy(item->columns, bytes + item_at(label, i) + sizeof item->row, set_bytes(label));
    if (blocks)
        whole_record_decode(label, item->row, bytes + record_at(label, i), &txn, blocks);
}
