/* Whole decimal numbers with units, as people write them. Pure functions; any thread. */
#pragma once

#include "runtime/loop.h"

#define DAY (SECOND * 3600 * 24)

enum quantity {
    QUANTITY_COUNT,
    QUANTITY_BYTES,   /* 65536, 64K, 64k, 64KiB and 64 KB are equal */
    QUANTITY_RATE,    /* as bytes, with an optional "/s" */
    QUANTITY_TIME,    /* gives nanoseconds; seconds if there is no unit */
    QUANTITY_PERCENT, /* 50 or 50% */
};

/* False, with `value` untouched, unless all of `text` is a quantity from `least` to `most`. */
bool quantity_parse(const char *text, enum quantity kind, uint64_t least, uint64_t most,
                    uint64_t *value);
