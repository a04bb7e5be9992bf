/* Which shard, and so which cache, a row and its page belong to. */
#include "membership/calm.h"
#include "records/records.h"

struct cache *cache_of(const struct array *array, uint64_t page)
{
    struct records *records = array->records;
    unsigned n = (unsigned)(page / records->unit_pages % records->cache_count);

    assert(loop_owns(array->loop, n + 1));
    return &records->caches[n];
}

unsigned row_shard(const struct array *array, uint64_t row)
{
    return 1 + (unsigned)(row / array->records->unit_rows % array->records->cache_count);
}

size_t records_dirtiness(const struct array *array)
{
    const struct records *records = array->records;
    unsigned shard = loop_shard(array->loop);
    size_t most = 0;

    for (unsigned n = shard ? shard - 1 : 0; n < (shard ?: records->cache_count); n++)
        most = MAX(most, records->caches[n].dirty_count);
    return most * records->cache_count;
}

static bool suits_shards(const void *subject)
{
    const struct array *array = subject;
    const struct records *records = array->records;

    return array_is_calm(array) &&
           records->unit_rows == (uint64_t)records->unit_pages * records_per_page(array->label);
}

void run_on_shard(struct array *array, unsigned shard, void (*run)(void *arg), void *arg)
{
    loop_run_on_shard(array->loop, shard, &(struct errand){run, arg, suits_shards, array});
}
