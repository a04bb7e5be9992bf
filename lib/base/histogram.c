#include "base/histogram.h"

#include "base/loop.h"

static int64_t bound(unsigned bucket)
{
    return (int64_t)16000 << (2 * bucket);
}

void histogram_add(struct histogram *histogram, int64_t nanoseconds)
{
    unsigned bucket = 0;

    while (bucket < HISTOGRAM_BOUNDS && nanoseconds > bound(bucket))
        bucket++;
    histogram->counts[bucket]++;
    histogram->nanoseconds += (uint64_t)nanoseconds;
}

json_t *histogram_json(const struct histogram *histogram)
{
    json_t *buckets = json_array();
    uint64_t count = 0;

    for (unsigned bucket = 0; bucket < HISTOGRAM_BOUNDS; bucket++) {
        count += histogram->counts[bucket];
        json_array_append_new(buckets,
                              json_pack("[fI]", (double)bound(bucket) / SECOND, (json_int_t)count));
    }
    count += histogram->counts[HISTOGRAM_BOUNDS];
    return json_pack("{sI sf so}", "count", (json_int_t)count, "seconds",
                     (double)histogram->nanoseconds / SECOND, "buckets", buckets);
}
