/* Copies that go straight to memory. An ordinary store first reads the line that it overwrites. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define STREAM_UNIT 16 /* both addresses and the length are multiples of it */

#ifdef __x86_64__
#include <emmintrin.h>

static inline void stream_copy(uint8_t *to, const uint8_t *from, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += STREAM_UNIT)
        _mm_stream_si128((__m128i *)(to + at), _mm_load_si128((const __m128i *)(from + at)));
}

/* Until this, other threads and devices may not see what the caller has streamed. */
static inline void stream_finish(void)
{
    _mm_sfence();
}
#else
static inline void stream_copy(uint8_t *to, const uint8_t *from, size_t bytes)
{
    memcpy(to, from, bytes);
}

static inline void stream_finish(void)
{
}
#endif
