#include "journal/log_entry.h"

#include "format/cursor.h"
#include "format/record.h"

#include <assert.h>
#include <xxhash.h>

#define CHECKSUM_AT 8
#define UUID_AT 16
#define FIELDS_AT 32
#define ROWS_AT 128

static const uint8_t magic[CHECKSUM_AT] = {'G', 'P', 'U', 'R', 'A', 'I', 'D', 'J'};

static_assert(ROWS_AT + LOG_MAX_ROWS * sizeof(uint64_t) == PAGE_BYTES, "a header is one page");

bool log_opens_page(const struct label *label, const struct log_header *header, unsigned i)
{
    unsigned per_page = records_per_page(label);

    return i == 0 || header->rows[i] / per_page != header->rows[i - 1] / per_page;
}

unsigned log_pages(const struct label *label, const struct log_header *header)
{
    unsigned pages = 0;

    for (unsigned i = 0; i < header->count; i++)
        pages += log_opens_page(label, header, i);
    return pages;
}

unsigned log_capacity(const struct label *label)
{
    return (unsigned)MIN((label->log_bytes - PAGE_BYTES) / (label->block_size + PAGE_BYTES),
                         LOG_MAX_ROWS);
}

static void move_header(struct cursor *cursor, struct log_header *header)
{
    cursor_u64(cursor, &header->txn);
    cursor_u64(cursor, &header->pages_sum);
    cursor_u32(cursor, &header->participants);
    cursor_u32(cursor, &header->count);
    cursor->at = ROWS_AT;
    for (unsigned i = 0; i < MIN(header->count, LOG_MAX_ROWS); i++)
        cursor_u64(cursor, &header->rows[i]);
}

static uint64_t checksum(const uint8_t *page)
{
    return XXH3_64bits(page + UUID_AT, PAGE_BYTES - UUID_AT);
}

void log_header_encode(const struct label *label, const struct log_header *header, uint8_t *page)
{
    struct cursor cursor = cursor_writing(page, FIELDS_AT, PAGE_BYTES);
    struct log_header copy = *header;

    memset(page, 0, PAGE_BYTES);
    memcpy(page, magic, sizeof magic);
    memcpy(page + UUID_AT, label->uuid, UUID_BYTES);
    move_header(&cursor, &copy);
    store_u64(page + CHECKSUM_AT, checksum(page));
}

bool log_header_decode(const struct label *label, const uint8_t *page, struct log_header *header)
{
    struct cursor cursor = cursor_reading(page, FIELDS_AT, PAGE_BYTES);

    if (memcmp(page, magic, sizeof magic) != 0 || load_u64(page + CHECKSUM_AT) != checksum(page) ||
        memcmp(page + UUID_AT, label->uuid, UUID_BYTES) != 0)
        return false;
    memset(header, 0, sizeof *header);
    move_header(&cursor, header);
    if (header->count == 0 || header->count > log_capacity(label))
        return false;
    for (unsigned i = 1; i < header->count; i++)
        if (header->rows[i] <= header->rows[i - 1])
            return false;
    return header->rows[header->count - 1] < label->recorded_rows &&
           log_pages(label, header) <= LOG_MAX_PAGES;
}
