/* Arithmetic, and heap memory for small objects. */
#pragma once

/* Assertions guard what reaches the disks, so they stay on in every build. One that fails ends the
 * process, which an array survives as it does a power cut. */
#undef NDEBUG
#include <assert.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h> /* powerof2, setbit, isset */

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

/* Every buffer, and every offset on a member, is a multiple of this, which suits any sector. */
#define PAGE_BYTES ((size_t)4096)

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, field) ((type *)((char *)(pointer)-offsetof(type, field)))

/* Unlike those of <sys/param.h>, these evaluate each argument once. The counter lets them nest. */
#undef MIN
#undef MAX
#define MIN(a, b) EITHER(a, <, b, __COUNTER__)
#define MAX(a, b) EITHER(a, >, b, __COUNTER__)
#define EITHER(a, order, b, counter) EITHER_AS(a, order, b, counter)
#define EITHER_AS(a, order, b, n)                                                                  \
    ({                                                                                             \
        __typeof__((a) + (b)) left##n = (a), right##n = (b);                                       \
        left##n order right##n ? left##n : right##n;                                               \
    })

static inline uint64_t divide_up(uint64_t value, uint64_t unit)
{
    return value / unit + (value % unit != 0);
}

static inline uint64_t round_up(uint64_t value, uint64_t unit)
{
    return divide_up(value, unit) * unit;
}

static inline uint64_t round_down(uint64_t value, uint64_t unit)
{
    return value - value % unit;
}

static inline bool starts_with(const char *text, const char *start)
{
    return !strncmp(text, start, strlen(start));
}

/* The words that agree with a count in a message. */
static inline const char *plural(uint64_t count, const char *one, const char *many)
{
    return count == 1 ? one : many;
}

static inline bool is_all_zeros(const uint8_t *bytes, size_t length)
{
    return !length || (!bytes[0] && !memcmp(bytes, bytes + 1, length - 1));
}

/* Running out of heap ends the process: the arrays survive that as they do a power cut. */
static inline void *must(void *allocated)
{
    if (!allocated)
        abort();
    return allocated;
}

/* Zeroed memory for `count` objects; never NULL. */
#define NEW(type, count) ((type *)must(calloc(MAX((size_t)(count), 1), sizeof(type))))
