/* Sizes and starting values that the test rig varies. Zero stands for the default of each. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* How often the code has taken the paths that depend on those sizes. */
struct reach {
    uint64_t evictions, cache_waits;
    uint64_t single_copies; /* pages of records that were loaded from one copy */
    uint64_t granules, granule_waits, pages_made_present;
    uint64_t bypasses; /* blocks that were decoded because their member is slow */
    uint64_t share_waits;
    uint64_t halves_awaited, halves_joined; /* of rows, by a stream of writes */
    uint64_t shard_commits, shard_loads, shard_stores;
    uint64_t shard_exits; /* requests that began on a shard, and ended in the main thread */
    uint64_t generations_outrun;
    uint64_t rows_restored, rows_skipped; /* of transactions that some metadata device lacked */
    uint64_t areas_cleared, steps_parked, steps_direct, units_rewritten; /* in changes of shape */
    uint64_t copies_served, copies_stood_in;
};

struct tuning {
    size_t min_cache_pages;     /* of records, however small the cache's share of memory is */
    uint32_t min_granule_pages; /* of a new map */
    bool sparse_granules;       /* however small they are */
    size_t most_owed_granules;
    size_t group_bytes;   /* of one column of the rows that are locked together, at most */
    bool all_streams;     /* every write waits for the rest of its rows */
    size_t share_bytes;   /* of an arena, for one volume */
    uint64_t txn_gap;     /* even: the numbers that each transaction skips, as if days had passed */
    uint64_t end_bytes;   /* that are copied from each end of a data member */
    unsigned most_copies; /* of those blocks, that a metadata device has room for */
    uint64_t step_bytes;  /* of one member, that a widening moves at a time */
    bool clears_areas;    /* a widening does, even where the members have room */
    unsigned most_changed_units; /* of a table that is being rewritten, before clients wait */

    struct reach *reach; /* or NULL */
};

#define REACHED(env, path) ((env)->tuning.reach ? (void)(env)->tuning.reach->path++ : (void)0)
