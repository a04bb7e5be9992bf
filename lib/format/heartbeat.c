#include "format/heartbeat.h"

#include "format/cursor.h"

#include <xxhash.h>

#define CHECKSUM_AT 8
#define UUID_AT 16
#define FIELDS_AT 32
#define END (FIELDS_AT + 24 + HOST_BYTES)

static const uint8_t magic[CHECKSUM_AT] = {'G', 'P', 'U', 'R', 'A', 'I', 'D', 'H'};

static void move(struct cursor cursor, struct heartbeat *beat)
{
    cursor_u64(&cursor, &beat->holder);
    cursor_u64(&cursor, &beat->count);
    cursor_i64(&cursor, &beat->lease);
    cursor_bytes(&cursor, beat->host, sizeof beat->host);
}

void heartbeat_encode(const uint8_t *uuid, const struct heartbeat *beat, uint8_t *page)
{
    struct heartbeat copy = *beat;

    memset(page, 0, PAGE_BYTES);
    memcpy(page, magic, sizeof magic);
    memcpy(page + UUID_AT, uuid, UUID_BYTES);
    move(cursor_writing(page, FIELDS_AT, END), &copy);
    store_u64(page + CHECKSUM_AT, XXH3_64bits(page + UUID_AT, END - UUID_AT));
}

struct heartbeat heartbeat_decode(const uint8_t *uuid, const uint8_t *page)
{
    struct heartbeat beat = {0};

    if (memcmp(page, magic, sizeof magic) == 0 && memcmp(page + UUID_AT, uuid, UUID_BYTES) == 0 &&
        load_u64(page + CHECKSUM_AT) == XXH3_64bits(page + UUID_AT, END - UUID_AT))
        move(cursor_reading(page, FIELDS_AT, END), &beat);
    beat.host[HOST_BYTES - 1] = '\0';
    return beat;
}
