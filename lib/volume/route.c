/*
 * Shards pay only for many small requests. Large ones spend their time in the workers and the GPU,
 * and each of their steps in the main thread stops the shards. At a low rate the main thread keeps
 * up, and hard disks gain from having all writes in one queue, where they share their seeks.
 */
#include "volume/route.h"

#include "membership/calm.h"
#include "membership/counters.h"
#include "stripe/stripe.h"

#define SMALL_REQUEST_BYTES (64 * KIB)
#define WINDOW (20 * MILLISECOND)
#define LEAST_REQUESTS 100 /* small ones, in a window */
#define SMALL_FOR_EACH_OTHER 16

static bool shards_would_help(const struct volume *volume, int64_t elapsed)
{
    return (int64_t)volume->small_requests * WINDOW >= LEAST_REQUESTS * elapsed &&
           volume->small_requests >= SMALL_FOR_EACH_OTHER * volume->other_requests;
}

unsigned route_request(struct volume *volume, struct range rows, uint64_t length)
{
    struct array *array = volume->array;
    unsigned group_rows = array->stripes->group_rows;
    bool eager = array->env->eager_shards;
    bool small =
        rows.start / group_rows == (rows.end - 1) / group_rows && length <= SMALL_REQUEST_BYTES;
    int64_t elapsed = array->stripes->last_client - volume->window_began;

    if (!loop_shards(array->loop))
        return 0;
    if (elapsed >= WINDOW || eager) {
        array->records->on_shards =
            (eager || shards_would_help(volume, MIN(elapsed, SECOND))) && array_is_calm(array);
        volume->window_began = array->stripes->last_client;
        volume->small_requests = volume->other_requests = 0;
    }
    volume->small_requests += small;
    volume->other_requests += !small;
    if (!small || !array->records->on_shards)
        return 0;
    array->counters->on_shards++;
    return row_shard(array, rows.start);
}
