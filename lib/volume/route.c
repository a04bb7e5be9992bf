/*
 * Shards pay only for many requests. At a low rate the main thread keeps up, and hard disks gain
 * from having all writes in one queue, where they share their seeks. Large writes stay there too,
 * since only the main thread reaches the GPU.
 */
#include "volume/route.h"

#include "membership/calm.h"
#include "membership/counters.h"
#include "stripe/stripe.h"

#define SMALL_REQUEST_BYTES (64 * KIB)
#define WINDOW (20 * MILLISECOND)
#define LEAST_REQUESTS 100 /* that suit the shards, in a window; each MiB counts as one more */
#define SUITED_FOR_EACH_OTHER 16

/* Shards send their requests at once, and a hung disk keeps the pages of all that it was sent. */
#define MOST_REQUESTS 1024
#define PAYLOAD_SHARES 4

static bool suits_shards(const struct volume *volume, uint64_t length, bool reads)
{
    const struct array *array = volume->array;

    return array->stripes->clients < MOST_REQUESTS &&
           (length <= SMALL_REQUEST_BYTES ||
            (reads && volume->bytes_on_shards + length <=
                          arena_bytes(array->env->payloads) / PAYLOAD_SHARES));
}

static bool shards_would_help(const struct volume *volume, int64_t elapsed)
{
    return (int64_t)volume->suited_requests * WINDOW >= LEAST_REQUESTS * MIN(elapsed, SECOND) &&
           volume->suited_requests >= SUITED_FOR_EACH_OTHER * volume->other_requests;
}

bool route_to_shards(struct volume *volume, uint64_t length, bool reads)
{
    struct array *array = volume->array;
    bool eager = array->env->eager_shards;
    bool suits = suits_shards(volume, length, reads);
    int64_t now = loop_turn_began(array->loop), elapsed = now - volume->window_began;

    if (!loop_shards(array->loop))
        return false;
    if (elapsed >= WINDOW || (eager && !array->records->on_shards)) {
        array->records->on_shards =
            (eager || shards_would_help(volume, elapsed)) && array_is_calm(array);
        volume->window_began = now;
        volume->suited_requests = volume->other_requests = 0;
    }
    volume->suited_requests += suits ? 1 + (unsigned)(length / MIB) : 0;
    volume->other_requests += !suits;
    array->counters->on_shards += suits && array->records->on_shards;
    return suits && array->records->on_shards;
}
