/*
 * Only a disk's oldest request is timed, from the moment that it became the oldest. So waiting
 * behind requests that finish is never a timeout, and younger requests that finish do not excuse
 * one that does not.
 */
#include "device/queue.h"

#include "runtime/util.h"

#include <assert.h>
#include <errno.h>
#include <stddef.h>

/* Also caps the pages that a hung disk can keep. */
#define MAX_IN_FLIGHT 64
#define LONGEST_LAG (250 * MILLISECOND) /* so that one wait for a disk to spin up counts little */

/* The last driver in the list takes every path. */
static struct driver *driver_for(const struct io *io, const char *path)
{
    struct driver *const *driver = io->drivers;

    while ((*driver)->takes && !(*driver)->takes(path))
        driver++;
    return *driver;
}

struct disk *disk_new(struct io *io, const char *path, struct disk_counters *counters)
{
    struct disk_state *state = NEW(struct disk_state, 1);

    state->disk = NEW(struct disk, 1);
    state->disk->state = state;
    state->disk->path = must(strdup(path));
    state->io = io;
    state->driver = driver_for(io, path);
    state->handle = state->driver->handle_new(state->driver, path);
    state->counters = counters;
    state->fence = NEVER;
    TAILQ_INIT(&state->requests);
    for (unsigned n = 0; n < MAX_SHARDS; n++)
        TAILQ_INIT(&state->shard_queues[n].requests);
    return state->disk;
}

static void destroy(struct disk_state *state)
{
    state->driver->handle_free(state->driver, state->handle);
    free(state->disk->path);
    free(state->disk);
    free(state);
}

bool disk_revive(struct disk *disk)
{
    disk->dead = disk->dead && disk->in_flight;
    return !disk->dead;
}

void disk_free(struct disk *disk)
{
    if (!disk)
        return;

    struct disk_state *state = disk->state;

    disk_gather_counters(disk);
    state->counters = NULL;
    if (!disk->in_flight) {
        disk->dead = false;
        disk_close(disk);
    }
    assert(disk->dead || !disk->in_flight);
    state->freed = true;
    if (!disk->in_flight)
        destroy(state);
}

/* Opening and closing run alone, or another request could meet a descriptor of some other file. */
static bool runs_alone(const struct pending *pending)
{
    return pending->drains || pending->request.kind == REQUEST_OPEN ||
           pending->request.kind == REQUEST_CLOSE;
}

static uint64_t all_changes(const struct disk_state *state)
{
    uint64_t changes = state->changes;

    for (unsigned n = 0; n < loop_shards(state->io->loop); n++)
        changes += state->shard_queues[n].changes;
    return changes;
}

static void start_requests(struct disk_state *state)
{
    const struct pending *oldest = TAILQ_FIRST(&state->requests);

    for (struct pending *pending; (pending = state->unstarted);) {
        if (state->disk->in_flight >= MAX_IN_FLIGHT ||
            (pending != oldest && (runs_alone(pending) || runs_alone(oldest))))
            break;
        state->unstarted = TAILQ_NEXT(pending, in_disk);
        pending->started = true;
        pending->start_time = loop_now(state->io->loop);
        if (pending->request.kind == REQUEST_FLUSH)
            pending->changes = all_changes(state);
        state->disk->in_flight++;
        if (pending->request.kind == REQUEST_WRITE && !pending->request.unfenced &&
            pending->start_time >= state->fence) {
            pending->request.result = -EFENCED;
            loop_post(state->io->loop, &pending->request.done);
        } else {
            state->driver->submit(state->driver, state->handle, &pending->request);
        }
    }
}

void disk_fence(struct disk *disk, int64_t deadline, int64_t patience)
{
    struct disk_state *state = disk->state;

    state->fence = deadline;
    if (state->driver->fence)
        state->driver->fence(state->handle, deadline, patience);
}

static void restart_clock(struct disk_state *state)
{
    state->deadline = loop_deadline(state->io->loop, state->io->timeout);
}

bool has_stand_in(const struct disk *disk)
{
    return disk->mirror && disk->mirror_stands_in && !disk->mirror->mirror_error &&
           !disk->mirror->dead;
}

/* Exchanges the files, each with its requests. What the owner has set stays where it is. */
static void fail_over(struct disk *disk, int error)
{
    if (!has_stand_in(disk))
        return;

    struct disk *mirror = disk->mirror, failed = *disk, sound = *mirror;
    struct disk_counters *counters = sound.state->counters;

    /* The mirror has followed every change of size, but only this disk's `info` was renewed. */
    sound.info.stamp.size = failed.info.stamp.size;
    memcpy(disk, &sound, offsetof(struct disk, owns_flag));
    memcpy(mirror, &failed, offsetof(struct disk, owns_flag));
    sound.state->disk = disk;
    sound.state->counters = failed.state->counters;
    failed.state->disk = mirror;
    failed.state->counters = counters;
    mirror->mirror_error = error;
}

/* A file that only cannot grow is still sound. */
static bool is_disk_failure(const struct request *request, int result)
{
    bool resizes = request->kind == REQUEST_RESERVE || request->kind == REQUEST_TRUNCATE;

    return result && !is_host_error(result) && result != -EFENCED &&
           !(resizes && (result == -ENOSPC || result == -EDQUOT || result == -EFBIG));
}

static void deliver(const struct pending *pending, int result)
{
    if (result)
        *pending->result = result;
    if (!result && pending->bounced && pending->bytes_out)
        memcpy(pending->bytes_out, pending->request.buffer, pending->request.length);
    if (!result && pending->info_out)
        *pending->info_out = pending->request.info;
    if (!result && pending->findings_out)
        memcpy(pending->findings_out, pending->findings, pending->findings_bytes);
}

void pending_answer(struct pending *pending, int result)
{
    struct group *group = pending->group;
    const struct request *request = &pending->request;

    if (pending->asked == pending->state->disk && is_disk_failure(request, result))
        fail_over(pending->asked, result);

    struct disk *disk = pending->state->disk;

    if (!pending->asked || pending->asked == disk)
        deliver(pending, result);
    else if (pending->mirrored)
        disk->mirror_error = disk->mirror_error ?: result;
    else if (pending->bounced)
        group_read(group, pending->asked, pending->bytes_out, request->offset, request->length,
                   pending->result);
    group->failed |= result != 0;
    pending->group = NULL;
    LIST_REMOVE(pending, in_group);
    if (LIST_EMPTY(&group->pending))
        loop_wake(&group->waiters);
}

void pending_count(const struct pending *pending, struct disk_counters *counters, int64_t now)
{
    const struct request *request = &pending->request;
    int64_t took = now - pending->start_time;
    uint64_t bytes = request->result ? 0 : request->length;

    if (request->kind == REQUEST_READ) {
        counters->read_bytes += bytes;
        histogram_add(&counters->reads, took);
    } else if (request->kind == REQUEST_WRITE) {
        counters->written_bytes += bytes;
        histogram_add(&counters->writes, took);
    } else if (request->kind == REQUEST_FLUSH) {
        histogram_add(&counters->flushes, took);
    } else {
        return;
    }
    counters->errors += request->result != 0;
}

/* A read's latency includes its time in the queue, which says nothing of the disk. The silence
 * before the answer does not. Each silence counts by its length, since a disk that works on many
 * requests at once answers in bursts. */
static void track_lag(struct disk_state *state, const struct pending *pending, int64_t now)
{
    int64_t silence = MIN(now - MAX(state->last_answer, pending->start_time), LONGEST_LAG);

    state->last_answer = now;
    if (pending->request.kind == REQUEST_READ && pending->request.length <= MIB)
        state->disk->lag += (silence - state->disk->lag) * silence / LAG_MEMORY;
}

void disk_forget_lag(struct disk *disk)
{
    disk->lag = 0;
}

/* Even a late open counts, so that disk_free() knows to give up the lock. */
static void track_openness(struct disk *disk, const struct request *request)
{
    if (request->kind == REQUEST_OPEN && !request->result) {
        disk->open = true;
        disk->writable = request->mode != OPEN_READ;
    } else if (request->kind == REQUEST_CLOSE && request->result != -ECANCELED) {
        disk->open = disk->writable = disk->protects = false;
    }
}

/* An open counts as a change, since earlier writers may have left theirs in the disk's cache. */
static void track_changes(struct disk_state *state, const struct pending *pending)
{
    enum request_kind kind = pending->request.kind;

    if (kind == REQUEST_FLUSH && !pending->request.result)
        state->flushed = MAX(state->flushed, pending->changes);
    state->changes += kind == REQUEST_WRITE || kind == REQUEST_OPEN || kind == REQUEST_RESERVE ||
                      kind == REQUEST_TRUNCATE;
}

static bool is_flushed(const struct disk *disk)
{
    return !disk->dead && disk->state->flushed == all_changes(disk->state);
}

bool disk_is_flushed(struct disk *disk)
{
    return is_flushed(disk) && (!disk->mirror || is_flushed(disk->mirror));
}

void disks_trade_counters(struct disk *a, struct disk *b)
{
    struct disk_counters *counters = a->state->counters;

    disk_gather_counters(a);
    disk_gather_counters(b);
    a->state->counters = b->state->counters;
    b->state->counters = counters;
}

void pending_free(struct pending *pending)
{
    if (runs_alone(pending))
        pending->state->alone--;
    if (pending->bounced)
        free(pending->request.buffer);
    loop_give(pending->state->io->loop, pending, sizeof *pending + pending->findings_bytes);
}

void queue_completed(struct completion *completion)
{
    struct pending *pending = CONTAINER_OF(completion, struct pending, request.done);
    struct request *request = &pending->request;
    struct disk_state *state = pending->state;
    int64_t now = loop_now(state->io->loop);

    if (pending->shard_queue || is_late(pending, now))
        shard_queues_hand_over(state);
    if (pending == TAILQ_FIRST(&state->requests))
        restart_clock(state);
    TAILQ_REMOVE(&state->requests, pending, in_disk);
    state->disk->in_flight--;
    track_openness(state->disk, request);
    track_changes(state, pending);
    track_lag(state, pending, now);
    if (pending->group) {
        if (state->counters)
            pending_count(pending, state->counters, now);
        pending_answer(pending, request->result);
    } else if (request->buffer && !pending->bounced) {
        pool_release(state->io->pool, request->buffer, request->length);
    }
    pending_free(pending);
    start_requests(state);
    if (state->freed && !state->disk->in_flight)
        destroy(state);
}

static void give_up_on(struct disk_state *state)
{
    shard_queues_hand_over(state);
    state->disk->dead = true;
    state->unstarted = NULL;
    if (state->counters) {
        state->counters->errors++;
        state->counters->timeouts++;
    }
    fail_over(state->disk, -ETIMEDOUT);
    for (struct pending *pending = TAILQ_FIRST(&state->requests), *next; pending; pending = next) {
        next = TAILQ_NEXT(pending, in_disk);
        pending->group->timed_out |= pending->started && !pending->bounced;
        pending_answer(pending, -ETIMEDOUT);
        if (!pending->started) {
            TAILQ_REMOVE(&state->requests, pending, in_disk);
            pending_free(pending);
        } else if (pending->request.buffer && !pending->bounced) {
            pool_hold(state->io->pool, pending->request.buffer, pending->request.length);
        }
    }
    state->driver->cancel(state->driver, state->handle);
}

static int64_t deadline_of(const struct pending *pending)
{
    return pending->shard_queue ? pending->shard_queue->deadline : pending->state->deadline;
}

static const struct pending *most_urgent(const struct group *group)
{
    const struct pending *pending, *urgent = NULL;

    LIST_FOREACH (pending, &group->pending, in_group)
        if (!urgent || deadline_of(pending) < deadline_of(urgent))
            urgent = pending;
    return urgent;
}

void group_wait(struct group *group)
{
    struct loop *loop = group->io->loop;
    int64_t polled = INT64_MIN, grace = INT64_MIN;

    /* A deadline counts only once the loop has taken in the completions up to that time. */
    for (const struct pending *pending; (pending = most_urgent(group));) {
        int64_t deadline = MAX(deadline_of(pending), grace);

        if (deadline > polled)
            polled = loop_wait(loop, &group->waiters, deadline) ? polled : deadline;
        else if (grace == INT64_MIN)
            grace = loop_grace(loop, deadline);
        else if (loop_shard(loop))
            loop_exclusive(loop);
        else
            give_up_on(pending->state);
    }
    if (group->failed)
        loop_exclusive(loop);
}

void queue_add(struct group *group, struct disk *disk, const struct pending *model, int *result)
{
    struct disk_state *state = disk->state;

    if (disk->dead) {
        *result = -ETIMEDOUT;
        return;
    }

    struct pending *pending = loop_take(state->io->loop, sizeof *pending + model->findings_bytes);

    *pending = *model;
    if (model->findings_out)
        pending->request.findings =
            memcpy(pending->findings, model->findings_out, model->findings_bytes);
    if (model->bounced)
        pending->request.buffer = must(aligned_alloc(PAGE_BYTES, model->request.length));
    if (model->bounced && model->request.kind == REQUEST_WRITE)
        memcpy(pending->request.buffer, model->request.buffer, model->request.length);
    pending->request.done.run = queue_completed;
    pending->state = state;
    pending->group = group;
    pending->result = result;
    LIST_INSERT_HEAD(&group->pending, pending, in_group);

    unsigned shard = loop_shard(state->io->loop);

    if (shard) {
        shard_queue_add(pending, shard);
        return;
    }
    assert(loop_is_exclusive(state->io->loop));
    if (runs_alone(pending)) {
        state->alone++;
        shard_queues_hand_over(state);
    }
    if (TAILQ_EMPTY(&state->requests))
        restart_clock(state);
    TAILQ_INSERT_TAIL(&state->requests, pending, in_disk);
    if (!state->unstarted)
        state->unstarted = pending;
    start_requests(state);
}
