/*
 * Only a disk's oldest request is timed, from the moment that it became the oldest. So waiting
 * behind requests that finish is never a timeout, and younger requests that finish do not excuse
 * one that does not.
 */
#include "device/disk.h"

#include "runtime/util.h"

#include <assert.h>
#include <errno.h>
#include <stddef.h>

/* Also caps the pages that a hung disk can keep. */
#define MAX_IN_FLIGHT 64
#define RESERVE_STEP (256 * MIB)
#define LAG_MEMORY (4 * SECOND)
#define LONGEST_LAG (250 * MILLISECOND) /* so that one wait for a disk to spin up counts little */

struct pending {
    struct request request;
    struct disk_state *state;
    bool started;
    bool drains;
    bool mirrored; /* one of two, for a disk and its mirror */
    bool bounced;  /* it has a buffer of its own, so that the caller's is free if it hangs */
    int64_t start_time;
    uint64_t changes; /* the disk's, when this started */
    TAILQ_ENTRY(pending) in_disk;

    /* The caller's, so not to be touched once `group` is NULL, after a timeout. */
    struct group *group;
    LIST_ENTRY(pending) in_group;
    struct disk *asked; /* the caller's disk, if its mirror has a part in the answer */
    int *result;
    void *bytes_out; /* of a read */
    struct disk_info *info_out;
    void *findings_out;

    size_t findings_bytes;
    uint64_t findings[]; /* a copy of the caller's, for a probe or for holes */
};

struct disk_state {
    struct disk *disk;
    struct io *io;
    struct driver *driver;
    struct handle *handle;
    struct disk_counters *counters;
    TAILQ_HEAD(, pending) requests; /* oldest first, and the started before the rest */
    struct pending *unstarted;      /* the first, or NULL */
    int64_t deadline;               /* of the oldest */
    int64_t last_answer, fence;
    uint64_t changes, flushed; /* how many have ended, and how many of those are durable */
    bool freed;                /* by its owner, while hung */
};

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

static void start_requests(struct disk_state *state)
{
    const struct pending *oldest = TAILQ_FIRST(&state->requests);

    for (struct pending *pending; (pending = state->unstarted);) {
        if (state->disk->in_flight == MAX_IN_FLIGHT ||
            (pending != oldest && (runs_alone(pending) || runs_alone(oldest))))
            break;
        state->unstarted = TAILQ_NEXT(pending, in_disk);
        pending->started = true;
        pending->start_time = loop_now(state->io->loop);
        pending->changes = state->changes;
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

static bool has_stand_in(const struct disk *disk)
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

static void answer(struct pending *pending, int result)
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
    pending->group = NULL;
    LIST_REMOVE(pending, in_group);
    if (LIST_EMPTY(&group->pending))
        loop_wake(&group->waiters);
}

static void count(struct disk_counters *counters, const struct request *request, int64_t took)
{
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
    return !disk->dead && disk->state->flushed == disk->state->changes;
}

bool disk_is_flushed(struct disk *disk)
{
    return is_flushed(disk) && (!disk->mirror || is_flushed(disk->mirror));
}

void disks_trade_counters(struct disk *a, struct disk *b)
{
    struct disk_counters *counters = a->state->counters;

    a->state->counters = b->state->counters;
    b->state->counters = counters;
}

static void pending_free(struct pending *pending)
{
    if (pending->bounced)
        free(pending->request.buffer);
    loop_give(pending->state->io->loop, pending, sizeof *pending + pending->findings_bytes);
}

static void completed(struct completion *completion)
{
    struct pending *pending = CONTAINER_OF(completion, struct pending, request.done);
    struct request *request = &pending->request;
    struct disk_state *state = pending->state;
    int64_t now = loop_now(state->io->loop);

    if (pending == TAILQ_FIRST(&state->requests))
        restart_clock(state);
    TAILQ_REMOVE(&state->requests, pending, in_disk);
    state->disk->in_flight--;
    track_openness(state->disk, request);
    track_changes(state, pending);
    track_lag(state, pending, now);
    if (pending->group) {
        if (state->counters)
            count(state->counters, request, now - pending->start_time);
        answer(pending, request->result);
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
        answer(pending, -ETIMEDOUT);
        if (!pending->started) {
            TAILQ_REMOVE(&state->requests, pending, in_disk);
            pending_free(pending);
        } else if (pending->request.buffer && !pending->bounced) {
            pool_hold(state->io->pool, pending->request.buffer, pending->request.length);
        }
    }
    state->driver->cancel(state->driver, state->handle);
}

static struct disk_state *most_urgent(const struct group *group)
{
    struct disk_state *urgent = NULL;
    struct pending *pending;

    LIST_FOREACH (pending, &group->pending, in_group)
        if (!urgent || pending->state->deadline < urgent->deadline)
            urgent = pending->state;
    return urgent;
}

void group_wait(struct group *group)
{
    struct loop *loop = group->io->loop;
    int64_t polled = INT64_MIN;

    /* A deadline counts only once the loop has taken in the completions up to that time. */
    for (struct disk_state *state; (state = most_urgent(group));) {
        int64_t deadline = state->deadline;

        if (deadline <= polled)
            give_up_on(state);
        else if (!loop_wait(loop, &group->waiters, deadline))
            polled = deadline;
    }
}

/* `model` gives the request, and where its answers go. */
static void add(struct group *group, struct disk *disk, const struct pending *model, int *result)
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
    pending->request.done.run = completed;
    pending->state = state;
    pending->group = group;
    pending->result = result;
    LIST_INSERT_HEAD(&group->pending, pending, in_group);
    if (TAILQ_EMPTY(&state->requests))
        restart_clock(state);
    TAILQ_INSERT_TAIL(&state->requests, pending, in_disk);
    if (!state->unstarted)
        state->unstarted = pending;
    start_requests(state);
}

static int perform(struct disk *disk, const struct pending *model)
{
    struct group group = {.io = disk->state->io};
    int result = 0;

    add(&group, disk, model, &result);
    group_wait(&group);
    return result;
}

/* For a request that changes nothing, and so can be put to the stand-in instead. */
static int inquire(struct disk *disk, struct pending *model)
{
    const struct disk_state *state = disk->state;

    model->asked = disk;

    int result = perform(disk, model);

    return disk->state == state ? result : perform(disk, model);
}

static struct pending transfer(enum request_kind kind, const void *buffer, uint64_t offset,
                               uint64_t length)
{
    assert((uintptr_t)buffer % PAGE_BYTES == 0 && offset % PAGE_BYTES == 0);
    assert(kind == REQUEST_WRITE || length % PAGE_BYTES == 0);
    return (struct pending){.request = {.kind = kind,
                                        .buffer = length ? (void *)buffer : NULL,
                                        .offset = offset,
                                        .length = length}};
}

/* A mirror that has missed a write gets no more, so it never looks newer than it is. */
static void add_change(struct group *group, struct disk *disk, struct pending *model, bool mirrored,
                       int *result)
{
    struct disk *mirror = disk->mirror;

    model->mirrored = mirrored && mirror && !mirror->mirror_error;
    model->asked = model->mirrored ? disk : NULL;
    add(group, disk, model, result);
    if (model->mirrored)
        add(group, mirror, model, mirror->dead ? &mirror->mirror_error : result);
}

static int resize(struct disk *disk, struct pending *model)
{
    struct group group = {.io = disk->state->io};
    int result = 0;

    add_change(&group, disk, model, disk->mirror_end == UINT64_MAX, &result);
    group_wait(&group);
    return result;
}

void group_read(struct group *group, struct disk *disk, void *buffer, uint64_t offset,
                uint64_t length, int *result)
{
    struct pending model = transfer(REQUEST_READ, buffer, offset, length);

    model.bounced = length && has_stand_in(disk);
    model.asked = model.bounced ? disk : NULL;
    model.bytes_out = buffer;
    add(group, disk, &model, result);
}

void group_write(struct group *group, struct disk *disk, const void *buffer, uint64_t offset,
                 uint64_t length, int *result)
{
    struct pending model = transfer(REQUEST_WRITE, buffer, offset, length);

    add_change(group, disk, &model, offset >= disk->mirror_start && offset < disk->mirror_end,
               result);
}

void group_flush(struct group *group, struct disk *disk, int *result)
{
    struct pending model = {.request.kind = REQUEST_FLUSH};

    add_change(group, disk, &model, true, result);
}

int disk_read(struct disk *disk, void *buffer, uint64_t offset, uint64_t length)
{
    struct group group = {.io = disk->state->io};
    int result = 0;

    group_read(&group, disk, buffer, offset, length, &result);
    group_wait(&group);
    return result;
}

int disk_write(struct disk *disk, const void *buffer, uint64_t offset, uint64_t length)
{
    struct group group = {.io = disk->state->io};
    int result = 0;

    group_write(&group, disk, buffer, offset, length, &result);
    group_wait(&group);
    return result;
}

int disk_flush(struct disk *disk)
{
    struct group group = {.io = disk->state->io};
    int result = 0;

    group_flush(&group, disk, &result);
    group_wait(&group);
    return result;
}

int disk_read_page(struct disk *disk, void *page, uint64_t offset)
{
    return perform(
        disk,
        &(struct pending){.request = {.kind = REQUEST_READ, .offset = offset, .length = PAGE_BYTES},
                          .bounced = true,
                          .bytes_out = page});
}

int disk_write_page(struct disk *disk, const void *page, uint64_t offset, bool unfenced)
{
    return perform(disk, &(struct pending){.request = {.kind = REQUEST_WRITE,
                                                       .unfenced = unfenced,
                                                       .buffer = (void *)page,
                                                       .offset = offset,
                                                       .length = PAGE_BYTES},
                                           .bounced = true});
}

int disk_look(struct disk *disk, struct disk_info *info)
{
    return inquire(disk, &(struct pending){.request.kind = REQUEST_LOOK, .info_out = info});
}

int disk_find_drive(struct disk *disk, uint64_t *drive)
{
    struct disk_info info = disk->info;
    struct pending model = {.request = {.kind = REQUEST_LOOK, .would_be = true}, .info_out = &info};
    int result = disk->open ? 0 : inquire(disk, &model);

    *drive = info.drive;
    return result;
}

int disk_open(struct disk *disk, enum open_mode mode)
{
    struct pending model = {.request = {.kind = REQUEST_OPEN, .mode = mode},
                            .info_out = &disk->info};

    if (mode == OPEN_WRITE && disk->owns_flag)
        model.request.mode = OPEN_WRITE_PROTECTED;
    disk_close(disk);
    return perform(disk, &model);
}

int disk_close(struct disk *disk)
{
    disk->leased = false;
    return disk->open ? perform(disk, &(struct pending){.request.kind = REQUEST_CLOSE}) : 0;
}

int disk_look_open(struct disk *disk, struct disk_info *info)
{
    return inquire(disk, &(struct pending){.request.kind = REQUEST_STAT, .info_out = info});
}

int disk_stat(struct disk *disk)
{
    return disk_look_open(disk, &disk->info);
}

int disk_drain(struct disk *disk)
{
    return inquire(disk, &(struct pending){.request.kind = REQUEST_STAT, .drains = true});
}

int disk_stat_writable(struct disk *disk)
{
    return inquire(disk,
                   &(struct pending){.request = {.kind = REQUEST_STAT, .check_writable = true},
                                     .info_out = &disk->info});
}

enum writers disk_find_writers(struct disk *disk)
{
    struct disk_info info = {0};
    struct pending model = {.request = {.kind = REQUEST_STAT, .find_writers = true},
                            .info_out = &info};

    return perform(disk, &model) || !info.can.keep_mtime ? WRITERS_UNKNOWN : info.writers;
}

static int probe_disk(struct disk *disk, struct disk_probe *probe, bool mounts_only)
{
    *probe = (struct disk_probe){0};
    return perform(disk,
                   &(struct pending){.request = {.kind = REQUEST_PROBE, .mounts_only = mounts_only},
                                     .findings_out = probe,
                                     .findings_bytes = sizeof *probe});
}

int disk_probe(struct disk *disk, struct disk_probe *probe)
{
    return probe_disk(disk, probe, false);
}

int disk_find_mount(struct disk *disk, struct disk_probe *probe)
{
    return probe_disk(disk, probe, true);
}

int disk_find_holes(struct disk *disk, uint64_t offset, unsigned blocks, struct disk_holes *holes)
{
    struct pending model = {
        .request = {.kind = REQUEST_HOLES,
                    .offset = offset,
                    .length = (uint64_t)blocks * holes->block_size},
        .findings_out = holes,
        .findings_bytes = sizeof *holes,
    };

    assert(blocks <= MAX_HOLE_BLOCKS);
    return perform(disk, &model);
}

int disk_reserve(struct disk *disk, uint64_t offset, uint64_t length)
{
    int result = 0;

    for (uint64_t done = 0; done < length && !result; done += RESERVE_STEP) {
        struct pending model = {.request = {.kind = REQUEST_RESERVE,
                                            .offset = offset + done,
                                            .length = MIN(length - done, RESERVE_STEP)}};

        result = resize(disk, &model);
    }
    return result;
}

int disk_truncate(struct disk *disk, uint64_t size)
{
    return disk_restamp(disk, size, 0);
}

int disk_restamp(struct disk *disk, uint64_t size, int64_t mtime)
{
    struct pending model = {
        .request = {.kind = REQUEST_TRUNCATE, .offset = size, .info.stamp.mtime = mtime}};

    return resize(disk, &model);
}

int disk_remove(struct disk *disk)
{
    return perform(disk, &(struct pending){.request.kind = REQUEST_REMOVE});
}

int disk_protect(struct disk *disk, bool on)
{
    int result =
        perform(disk, &(struct pending){.request.kind = on ? REQUEST_PROTECT : REQUEST_UNPROTECT});

    if (!result) {
        disk->protects = on && disk->writable;
        disk->info.read_only = on && !disk->writable;
    }
    return result;
}

int disk_extend(struct disk *disk, uint64_t size)
{
    uint64_t old = disk->info.stamp.size;
    int result = disk_reserve(disk, old, size - old);

    if (!result)
        result = disk_flush(disk);
    if (result)
        disk_truncate(disk, old);

    int stat_result = disk_stat(disk);

    return result ?: stat_result;
}
