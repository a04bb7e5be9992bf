/*
 * A shard's own requests to a disk. They start at once, and it deals only with those that succeed
 * quickly. After an error, a late answer or a timeout, and before a request that must run alone,
 * all of them move to the disk's own queue, as if the main thread had made them. Only that queue
 * can tell a disk that is slow or hung from one that is busy with other shards' requests.
 */
#include "device/queue.h"

#include "runtime/util.h"

#include <assert.h>

bool disk_takes_shards(const struct disk *disk)
{
    const struct disk_state *state = disk->state;

    return state->driver->submit_from_shard && disk->open && !disk->dead && !disk->mirror &&
           state->fence == NEVER && !state->alone;
}

static void restart_clock(const struct pending *pending, int64_t now)
{
    pending->shard_queue->deadline = now + MIN(pending->state->io->timeout, NEVER - now);
}

static void completed(struct completion *completion)
{
    struct pending *pending = CONTAINER_OF(completion, struct pending, request.done);
    struct shard_queue *queue = pending->shard_queue;
    struct loop *loop = pending->state->io->loop;
    int64_t now = loop_now(loop);

    if (!queue || pending->request.result || is_late(pending, now)) {
        *completion = (struct completion){.run = queue_completed};
        loop_post(loop, completion);
        return;
    }
    if (pending->request.kind == REQUEST_READ)
        queue->quick_time += now - MAX(queue->last_answer, pending->start_time);
    queue->last_answer = now;
    if (pending == TAILQ_FIRST(&queue->requests))
        restart_clock(pending, now);
    TAILQ_REMOVE(&queue->requests, pending, in_disk);
    queue->changes += pending->request.kind == REQUEST_WRITE;
    pending_count(pending, &queue->counters, now);
    pending_answer(pending, 0);
    pending_free(pending);
}

void shard_queue_add(struct pending *pending, unsigned shard)
{
    struct disk_state *state = pending->state;
    struct shard_queue *queue = &state->shard_queues[shard - 1];
    enum request_kind kind = pending->request.kind;

    assert(disk_takes_shards(state->disk));
    assert(kind == REQUEST_READ || kind == REQUEST_WRITE || kind == REQUEST_FLUSH);
    pending->shard_queue = queue;
    pending->started = true;
    pending->start_time = loop_now(state->io->loop);
    pending->request.done = (struct completion){.run = completed, .shard = (uint8_t)shard};
    if (TAILQ_EMPTY(&queue->requests))
        restart_clock(pending, pending->start_time);
    TAILQ_INSERT_TAIL(&queue->requests, pending, in_disk);
    state->driver->submit_from_shard(state->driver, state->handle, &pending->request);
}

static void insert_by_age(struct disk_state *state, struct pending *pending, int64_t deadline)
{
    struct pending *younger = TAILQ_FIRST(&state->requests);

    while (younger && younger->started && younger->start_time <= pending->start_time)
        younger = TAILQ_NEXT(younger, in_disk);
    if (younger)
        TAILQ_INSERT_BEFORE(younger, pending, in_disk);
    else
        TAILQ_INSERT_TAIL(&state->requests, pending, in_disk);
    if (pending == TAILQ_FIRST(&state->requests))
        state->deadline = deadline;
}

void shard_queues_hand_over(struct disk_state *state)
{
    assert(loop_is_exclusive(state->io->loop));
    for (struct shard_queue *queue = state->shard_queues; queue < state->shard_queues + MAX_SHARDS;
         queue++) {
        state->last_answer = MAX(state->last_answer, queue->last_answer);
        state->disk->lag -= state->disk->lag * MIN(queue->quick_time, LAG_MEMORY) / LAG_MEMORY;
        queue->quick_time = 0;
        for (struct pending *pending; (pending = TAILQ_FIRST(&queue->requests));) {
            TAILQ_REMOVE(&queue->requests, pending, in_disk);
            pending->shard_queue = NULL;
            insert_by_age(state, pending, queue->deadline);
            state->disk->in_flight++;
        }
    }
}

void disk_gather_counters(struct disk *disk)
{
    struct disk_counters *all = disk->state->counters;

    for (unsigned n = 0; all && n < MAX_SHARDS; n++) {
        struct disk_counters *own = &disk->state->shard_queues[n].counters;

        all->read_bytes += own->read_bytes;
        all->written_bytes += own->written_bytes;
        own->read_bytes = own->written_bytes = 0;
        histogram_move(&own->reads, &all->reads);
        histogram_move(&own->writes, &all->writes);
        histogram_move(&own->flushes, &all->flushes);
    }
}
