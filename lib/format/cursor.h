/*
 * Moves little-endian fields to or from bytes, so that one list of fields serves both ways. Any
 * thread.
 */
#pragma once

#include "runtime/util.h"

#include <stdbool.h>

struct cursor {
    uint8_t *bytes;
    size_t at, end;
    bool writing;
    bool overrun; /* a field did not fit, and was left alone */
};

static inline struct cursor cursor_reading(const uint8_t *bytes, size_t at, size_t end)
{
    return (struct cursor){.bytes = (uint8_t *)bytes, .at = at, .end = end};
}

static inline struct cursor cursor_writing(uint8_t *bytes, size_t at, size_t end)
{
    return (struct cursor){.bytes = bytes, .at = at, .end = end, .writing = true};
}

static inline void cursor_bytes(struct cursor *cursor, void *field, size_t length)
{
    if (cursor->at + length > cursor->end) {
        cursor->overrun = true;
        return;
    }
    if (cursor->writing)
        memcpy(cursor->bytes + cursor->at, field, length);
    else
        memcpy(field, cursor->bytes + cursor->at, length);
    cursor->at += length;
}

static inline void cursor_u32(struct cursor *cursor, uint32_t *field)
{
    uint32_t little = htole32(*field);

    cursor_bytes(cursor, &little, sizeof little);
    *field = le32toh(little);
}

static inline void cursor_u64(struct cursor *cursor, uint64_t *field)
{
    uint64_t little = htole64(*field);

    cursor_bytes(cursor, &little, sizeof little);
    *field = le64toh(little);
}

static inline void cursor_i64(struct cursor *cursor, int64_t *field)
{
    cursor_u64(cursor, (uint64_t *)field);
}

static inline uint64_t load_u64(const uint8_t *bytes)
{
    uint64_t little;

    memcpy(&little, bytes, sizeof little);
    return le64toh(little);
}

static inline void store_u64(uint8_t *bytes, uint64_t value)
{
    uint64_t little = htole64(value);

    memcpy(bytes, &little, sizeof little);
}

static inline uint32_t load_u32(const uint8_t *bytes)
{
    uint32_t little;

    memcpy(&little, bytes, sizeof little);
    return le32toh(little);
}

static inline void store_u32(uint8_t *bytes, uint32_t value)
{
    uint32_t little = htole32(value);

    memcpy(bytes, &little, sizeof little);
}
