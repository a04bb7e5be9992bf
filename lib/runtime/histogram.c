#include "runtime/histogram.h"

#include "runtime/loop.h"

int64_t histogram_bound(unsigned bucket)
{
    return (int64_t)16000 << (2 * bucket);
}

void histogram_add(struct histogram *histogram, int64_t nanoseconds)
{
    unsigned bucket = 0;

    while (bucket < HISTOGRAM_BOUNDS && nanoseconds > histogram_bound(bucket))
        bucket++;
    histogram->counts[bucket]++;
    histogram->nanoseconds += (uint64_t)nanoseconds;
}

void histogram_move(struct histogram *from, struct histogram *to)
{
    for (unsigned bucket = 0; bucket <= HISTOGRAM_BOUNDS; bucket++)
        to->counts[bucket] += from->counts[bucket];
    to->nanoseconds += from->nanoseconds;
    *from = (struct histogram){0};
}
