/*
 * Shards pay only for many small requests. Large ones spend their time in the workers and
 * the GPU, and each of their steps in the main thread stops the shards. At a low rate the main
 * thread keeps up, and hard disks gain from having all writes in one queue, where they share their
 * seeks.
 */
#include "volume/route.h"

#include "membership/calm.h"
#include "membership/counters.h"
#include "stripe/stripe.h"

#define SMALL_REQUEST_BYTES (64 * KIB)
#define WINDOW (20 * MILLISECOND)
#define LEAST_REQUESTS 100 /* that suit the shards, in a window */
#define MOST_REQUESTS 1024 /* in progress: a hung disk keeps the pages of all that it was sent */
#define SUITED_FOR_EACH_OTHER 16

static bool shards_would_help(const struct volume *volume, int64_t elapsed)
{
    return (int64_t)volume->suited_requests * WINDOW >= LEAST_REQUESTS * MIN(elapsed, SECOND) &&
           volume->suited_requests >= SUITED_FOR_EACH_OTHER * volume->other_requests;
}

bool route_to_shards(struct volume *volume, uint64_t length)
{
    struct array *array = volume->array;
    bool eager = array->env->eager_shards;
    bool suits = length <= SMALL_REQUEST_BYTES && array->stripes->clients < MOST_REQUESTS;
    int64_t now = loop_turn_began(array->loop), elapsed = now - volume->window_began;

    if (!loop_shards(array->loop))
        return false;
    if (elapsed >= WINDOW || (eager && !array->records->on_shards)) {
        array->records->on_shards =
            (eager || shards_would_help(volume, elapsed)) && array_is_calm(array);
        volume->window_began = now;
        volume->suited_requests = volume->other_requests = 0;
    }
    volume->suited_requests += suits;
    volume->other_requests += !suits;
    array->counters->on_shards += suits && array->records->on_shards;
    return suits && array->records->on_shards;
}
