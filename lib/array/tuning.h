/* Sizes and starting values that the test rig varies. Zero stands for the default of each. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct tuning {
    size_t min_cache_pages; /* of records, however small the cache's share of memory is */
    uint64_t batch_gap;     /* even: the numbers that each batch skips, as if days had passed */
};
