/*
 * The driver of members on other hosts, through libnbd. Each handle has a thread, which owns one
 * connection and keeps many commands in flight on it.
 *
 * A server that restarts has lost what it had not flushed. So once the connection of an open handle
 * breaks, every request fails until the next open, and the member leaves as an unplugged disk does.
 * A request that has timed out stays in flight while the connection and the lease last, so that the
 * member cannot return before a late write has landed.
 *
 * A command costs both ends more than a copy of its bytes does. So the loop hands over a whole
 * turn's requests at once, and those that are neighbours on the disk share a command. libnbd has no
 * vectored I/O, so their bytes pass through the buffer of a bundle.
 */
#include "device/remote_link.h"
#include "runtime/log.h"
#include "runtime/thread.h"
#include "runtime/util.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

/* A closed handle keeps its connection for so long, since it is often opened again at once. */
#define LINGER_MILLISECONDS 5000
#define SLOW_ATTEMPT SECOND
/* For each handle. While all are in use, requests go one by one. */
#define BUNDLES 8
#define BUNDLE_BYTES (512 * KIB)

struct remote {
    struct driver driver;
    struct loop *loop;
    atomic_uint threads;
    STAILQ_HEAD(, handle) staging; /* the handles that have staged tasks */
    struct completion end_of_turn;
    bool deferred;
};

/* A request's progress, in its `driver_room`. */
struct task {
    struct request *request;
    struct handle *handle;
    unsigned term;              /* the handle's, when it was submitted */
    unsigned holds, unanswered; /* of its commands; the first also counts whoever issues them */
    struct bundle *bundle;      /* whose request this is, or NULL */
    bool alone;                 /* it was part of a bundle that failed */
    STAILQ_ENTRY(task) link;
};

STAILQ_HEAD(tasks, task);

/* One request that stands for several: neighbouring reads or writes, or flushes. */
struct bundle {
    struct request request; /* it keeps its buffer from one use to the next */
    struct tasks parts;     /* in the order of their bytes; empty while the bundle is free */
};

struct handle {
    struct remote *remote;
    char *uri;
    int bell;
    _Atomic int64_t fence, patience; /* the first by CLOCK_BOOTTIME, which counts a suspend too */
    atomic_uint term; /* rises when the fence is lifted or set anew, and not merely moved on */

    /* The loop's. */
    bool started;        /* it has a thread */
    struct tasks staged; /* in this turn */
    STAILQ_ENTRY(handle) in_staging;

    /* The thread's. */
    struct tasks taken; /* from the queue, and not yet begun */
    struct bundle bundles[BUNDLES];
    struct link link;
    bool opened, writable;
    bool leaving;           /* the server is shutting down */
    unsigned fenced_writes; /* in flight */
    unsigned writes_term;   /* of the first of those */
    int64_t link_patience;
    char cause[200]; /* of the last failure to connect */

    pthread_mutex_t mutex; /* guards the rest */
    struct tasks queue;
    int slow_error; /* if not 0, how an attempt to connect failed that took long */
    bool connecting, wanted, freed;
};

static int64_t boot_now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_BOOTTIME, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static void finish(const struct handle *handle, struct request *request, int result)
{
    request->result = result;
    loop_post(handle->remote->loop, &request->done);
}

static bool is_fenced_write(const struct request *request)
{
    return request->kind == REQUEST_WRITE && !request->unfenced;
}

static bool is_fenced(const struct handle *handle, unsigned term)
{
    return boot_now() >= handle->fence || term != handle->term;
}

static int on_answer(void *arg, int *error) /* NOLINT(readability-non-const-parameter): libnbd's */
{
    struct task *task = arg;

    task->unanswered--;
    task->request->result = task->request->result ?: -*error;
    task->handle->leaving |= *error == ESHUTDOWN;
    return 1;
}

static uint8_t *bytes_of_part(const struct bundle *bundle, const struct request *part)
{
    return (uint8_t *)bundle->request.buffer + (part->offset - bundle->request.offset);
}

/* The parts of a read that failed are tried alone, so that a bad sector costs only its own. */
static void finish_parts(struct handle *handle, struct bundle *bundle, int result)
{
    for (struct task *part; (part = STAILQ_FIRST(&bundle->parts));) {
        struct request *request = part->request;

        STAILQ_REMOVE_HEAD(&bundle->parts, link);
        if (request->kind == REQUEST_READ && result) {
            part->alone = true;
            STAILQ_INSERT_TAIL(&handle->taken, part, link);
            continue;
        }
        if (request->kind == REQUEST_READ && request->length)
            memcpy(request->buffer, bytes_of_part(bundle, request), request->length);
        finish(handle, request, result);
    }
}

/* libnbd calls this for each command once it is done with the buffer, answered or not. */
static void release(void *arg)
{
    struct task *task = arg;
    int result = task->request->result ?: task->unanswered ? -ENOTCONN : 0;

    if (--task->holds)
        return;
    task->handle->fenced_writes -= is_fenced_write(task->request);
    result = result == -ENOMEM ? -EIO : result; /* not this host's */
    if (task->bundle)
        finish_parts(task->handle, task->bundle, result);
    else
        finish(task->handle, task->request, result);
}

static nbd_completion_callback add_command(struct task *task)
{
    task->holds++;
    task->unanswered++;
    return (nbd_completion_callback){on_answer, task, release};
}

static void transfer(struct task *task)
{
    const struct link *link = &task->handle->link;
    struct request *request = task->request;
    uint64_t length = MIN(request->length, link->size - MIN(request->offset, link->size));
    uint8_t *bytes = request->buffer;

    if (request->kind == REQUEST_READ && length < request->length)
        memset(bytes + length, 0, request->length - length);
    else if (length < request->length)
        request->result = -ENOSPC;
    for (uint64_t at = 0; !request->result && at < length; at += link->most_bytes) {
        size_t part = MIN(length - at, link->most_bytes);

        if (request->kind == REQUEST_READ)
            nbd_aio_pread(link->nbd, bytes + at, part, request->offset + at, add_command(task), 0);
        else
            nbd_aio_pwrite(link->nbd, bytes + at, part, request->offset + at, add_command(task), 0);
    }
}

static bool is_given_up(void *arg)
{
    struct handle *handle = arg;

    pthread_mutex_lock(&handle->mutex);

    bool freed = handle->freed;

    pthread_mutex_unlock(&handle->mutex);
    return freed;
}

/* With the mutex held, which it drops meanwhile. */
static int try_to_connect(struct handle *handle)
{
    char cause[sizeof handle->cause];
    int64_t began = monotonic_now();

    handle->connecting = true;
    pthread_mutex_unlock(&handle->mutex);

    int error = link_connect(&handle->link, handle->uri, handle->bell, is_given_up, handle, cause,
                             sizeof cause);

    if (error && !is_given_up(handle) && strcmp(cause, handle->cause) != 0)
        log_line(LOG_WARNING, "%s: %s", handle->uri, cause);
    memcpy(handle->cause, cause, sizeof cause);
    handle->link_patience = 0;
    handle->leaving = false;
    pthread_mutex_lock(&handle->mutex);
    handle->connecting = handle->wanted = false;
    handle->slow_error = monotonic_now() - began >= SLOW_ATTEMPT ? error : 0;
    return error;
}

static bool may_connect(const struct request *request)
{
    return request->kind == REQUEST_LOOK || request->kind == REQUEST_OPEN;
}

static int open_export(struct handle *handle, enum open_mode mode)
{
    if (mode == OPEN_CREATE)
        return -EEXIST;
    handle->writable = mode != OPEN_READ;
    handle->opened = !handle->writable || !handle->link.read_only;
    return handle->opened ? 0 : -EROFS;
}

/* Returns an error, or 0 with any commands under way. */
static int begin(struct handle *handle, struct task *task)
{
    struct request *request = task->request;

    if (request->kind == REQUEST_CLOSE) {
        handle->opened = false;
        return 0;
    }
    if (!handle->link.nbd)
        return -ENOTCONN;
    if (!handle->opened && !may_connect(request))
        return -EBADF;
    switch (request->kind) {
    case REQUEST_LOOK:
    case REQUEST_OPEN:
    case REQUEST_STAT:
        link_describe(&handle->link, handle->uri, &request->info);
        return request->kind == REQUEST_OPEN ? open_export(handle, request->mode) : 0;
    case REQUEST_PROBE:
        return 0; /* nothing is known of what the other host has mounted */
    case REQUEST_RESERVE:
        return request->offset + request->length <= handle->link.size ? 0 : -ENOSPC;
    case REQUEST_FLUSH:
        if (!handle->link.read_only)
            nbd_aio_flush(handle->link.nbd, add_command(task), 0);
        return 0;
    case REQUEST_WRITE:
        if (!handle->writable)
            return -EBADF;
        if (is_fenced_write(request) && is_fenced(handle, task->term))
            return -EFENCED;
        /* fall through */
    case REQUEST_READ:
        transfer(task);
        return 0;
    default:
        return -EOPNOTSUPP;
    }
}

static void perform(struct handle *handle, struct task *task, int connect_error)
{
    struct request *request = task->request;

    if (is_fenced_write(request) && !handle->fenced_writes++)
        handle->writes_term = task->term;

    int error = connect_error && may_connect(request) ? connect_error : begin(handle, task);

    request->result = request->result ?: error;
    release(task);
}

/* Takes out a task that goes on where `last` ends, in a bundle that begins with `first`. */
static struct task *take_follower(struct handle *handle, const struct task *first,
                                  const struct task *last)
{
    const struct request *head = first->request;
    uint64_t end = last->request->offset + last->request->length;
    uint64_t limit = MIN(head->offset + BUNDLE_BYTES, handle->link.size);
    struct task *task;

    STAILQ_FOREACH (task, &handle->taken, link) {
        const struct request *next = task->request;

        if (next->kind == head->kind && next->offset == end && end + next->length <= limit &&
            next->unfenced == head->unfenced && task->term == first->term && !task->alone) {
            STAILQ_REMOVE(&handle->taken, task, task, link);
            return task;
        }
    }
    return NULL;
}

static bool may_bundle(const struct task *task)
{
    enum request_kind kind = task->request->kind;

    return !task->alone && (kind == REQUEST_FLUSH || kind == REQUEST_READ || kind == REQUEST_WRITE);
}

static struct bundle *free_bundle(struct handle *handle)
{
    for (unsigned i = 0; i < BUNDLES; i++)
        if (STAILQ_EMPTY(&handle->bundles[i].parts))
            return &handle->bundles[i];
    return NULL;
}

static struct task *task_new(struct handle *handle, struct request *request, unsigned term)
{
    struct task *task = (struct task *)request->driver_room;

    *task = (struct task){.request = request, .handle = handle, .term = term, .holds = 1};
    request->result = 0;
    return task;
}

static void add_part(struct bundle *bundle, struct task *part)
{
    const struct request *request = part->request;

    if (request->kind == REQUEST_WRITE && request->length)
        memcpy(bytes_of_part(bundle, request), request->buffer, request->length);
    bundle->request.length += request->length;
    STAILQ_INSERT_TAIL(&bundle->parts, part, link);
}

/* Returns the task of a bundle of `first` and its followers, or else `first`. */
static struct task *gather(struct handle *handle, struct task *first)
{
    struct bundle *bundle = may_bundle(first) ? free_bundle(handle) : NULL;
    struct task *part = bundle ? take_follower(handle, first, first) : NULL;

    if (!part)
        return first;
    bundle->request = (struct request){
        .kind = first->request->kind,
        .unfenced = first->request->unfenced,
        .offset = first->request->offset,
        .buffer = bundle->request.buffer ?: must(aligned_alloc(PAGE_BYTES, BUNDLE_BYTES)),
    };
    STAILQ_INIT(&bundle->parts);
    add_part(bundle, first);
    for (; part; part = take_follower(handle, first, part))
        add_part(bundle, part);

    struct task *task = task_new(handle, &bundle->request, first->term);

    task->bundle = bundle;
    return task;
}

/* libnbd and the kernel hold back what the server does not take. None of it may be sent past the
 * fence, so the connection ends there if a write is unanswered. */
static void serve_link(struct handle *handle, short events, bool idle)
{
    struct link *link = &handle->link;
    bool fenced = handle->fenced_writes && is_fenced(handle, handle->writes_term);
    int64_t patience = handle->patience;

    if (patience && patience != handle->link_patience)
        link_set_patience(link, handle->link_patience = patience);
    if (!fenced)
        link_serve(link, events);
    if (fenced || link_is_broken(link) ||
        ((idle || handle->leaving) && !nbd_aio_in_flight(link->nbd)))
        link_close(link);
}

/* In milliseconds, or -1. */
static int longest_wait(const struct handle *handle)
{
    if (!STAILQ_EMPTY(&handle->taken))
        return 0;
    if (handle->fenced_writes)
        return (int)(MAX(MIN(handle->fence - boot_now(), SECOND), 0) / MILLISECOND + 1);
    return handle->link.nbd && !handle->opened ? LINGER_MILLISECONDS : -1;
}

static void dispose(struct handle *handle)
{
    for (unsigned i = 0; i < BUNDLES; i++)
        free(handle->bundles[i].request.buffer);
    close(handle->bell);
    pthread_mutex_destroy(&handle->mutex);
    free(handle->uri);
    free(handle);
}

/* Returns false once the handle has been freed. */
static bool take_requests(struct handle *handle, int64_t *last_use)
{
    int error = 0;

    pthread_mutex_lock(&handle->mutex);

    struct task *task = STAILQ_FIRST(&handle->queue);
    bool wanted = handle->wanted || (task && may_connect(task->request));

    if (wanted && !handle->link.nbd && !handle->opened && !handle->freed)
        error = try_to_connect(handle);
    STAILQ_CONCAT(&handle->taken, &handle->queue);

    bool freed = handle->freed;

    pthread_mutex_unlock(&handle->mutex);
    if (wanted || task)
        *last_use = monotonic_now();
    while ((task = STAILQ_FIRST(&handle->taken))) {
        STAILQ_REMOVE_HEAD(&handle->taken, link);
        perform(handle, gather(handle, task), error);
    }
    return !freed;
}

static void *run(void *arg)
{
    struct handle *handle = arg;
    struct remote *remote = handle->remote;

    for (int64_t last_use = 0; take_requests(handle, &last_use);) {
        if (handle->link.nbd)
            serve_link(handle, 0, false);

        bool lingers = handle->link.nbd && !handle->opened;
        short events = link_await(&handle->link, handle->bell, longest_wait(handle));

        if (handle->link.nbd)
            serve_link(handle, events,
                       lingers && monotonic_now() - last_use >= LINGER_MILLISECONDS * MILLISECOND);
    }
    link_close(&handle->link);
    dispose(handle);
    remote->threads--;
    return NULL;
}

/* Returns 0 or -errno. */
static int start(struct handle *handle)
{
    pthread_t thread;

    handle->bell = handle->bell < 0 ? eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) : handle->bell;
    if (handle->bell < 0)
        return -errno;
    handle->started = !thread_start(&thread, 0, run, handle);
    if (!handle->started)
        return -ENOMEM;
    pthread_detach(thread);
    handle->remote->threads++;
    return 0;
}

static void hand_over(struct remote *remote)
{
    for (struct handle *handle; (handle = STAILQ_FIRST(&remote->staging));) {
        STAILQ_REMOVE_HEAD(&remote->staging, in_staging);
        pthread_mutex_lock(&handle->mutex);

        bool ring = STAILQ_EMPTY(&handle->queue);

        STAILQ_CONCAT(&handle->queue, &handle->staged);
        pthread_mutex_unlock(&handle->mutex);
        if (ring)
            eventfd_write(handle->bell, 1);
    }
}

static void end_turn(struct completion *completion)
{
    struct remote *remote = CONTAINER_OF(completion, struct remote, end_of_turn);

    remote->deferred = false;
    hand_over(remote);
}

/* A server that was slow to fail is tried again in the background, so that it is waited for only
 * once. Returns how it failed, or 0. */
static int retry_if_slow(struct handle *handle)
{
    pthread_mutex_lock(&handle->mutex);

    int error = handle->slow_error;

    handle->wanted |= error != 0;
    pthread_mutex_unlock(&handle->mutex);
    if (error)
        eventfd_write(handle->bell, 1);
    return error;
}

static void submit(struct driver *driver, struct handle *handle, struct request *request)
{
    struct remote *remote = CONTAINER_OF(driver, struct remote, driver);
    int error = handle->started ? 0 : start(handle);

    if (!error && may_connect(request))
        error = retry_if_slow(handle);
    if (error) {
        finish(handle, request, error);
        return;
    }

    struct task *task = task_new(handle, request, handle->term);

    if (STAILQ_EMPTY(&handle->staged))
        STAILQ_INSERT_TAIL(&remote->staging, handle, in_staging);
    STAILQ_INSERT_TAIL(&handle->staged, task, link);
    if (!remote->deferred)
        loop_defer(remote->loop, &remote->end_of_turn);
    remote->deferred = true;
}

static void cancel(struct driver *driver, struct handle *handle)
{
    hand_over(CONTAINER_OF(driver, struct remote, driver));
    pthread_mutex_lock(&handle->mutex);
    if (handle->connecting)
        handle->slow_error = -ETIMEDOUT;
    for (struct task *task; (task = STAILQ_FIRST(&handle->queue));) {
        STAILQ_REMOVE_HEAD(&handle->queue, link);
        finish(handle, task->request, -ECANCELED);
    }
    pthread_mutex_unlock(&handle->mutex);
}

static void fence(struct handle *handle, int64_t deadline, int64_t patience)
{
    int64_t now = boot_now();

    if (handle->fence != NEVER && (deadline == NEVER || now >= handle->fence))
        handle->term++;
    handle->fence = deadline == NEVER ? NEVER : now + (deadline - monotonic_now());
    handle->patience = patience;
}

static struct handle *handle_new(struct driver *driver, const char *path)
{
    struct handle *handle = NEW(struct handle, 1);

    handle->remote = CONTAINER_OF(driver, struct remote, driver);
    handle->uri = must(strdup(path));
    handle->bell = -1;
    handle->fence = NEVER;
    pthread_mutex_init(&handle->mutex, NULL);
    STAILQ_INIT(&handle->staged);
    STAILQ_INIT(&handle->queue);
    STAILQ_INIT(&handle->taken);
    return handle;
}

/* The bell is rung under the mutex, since the thread frees the handle once it sees the flag. */
static void handle_free(struct driver *driver, struct handle *handle)
{
    (void)driver;
    if (!handle->started) {
        dispose(handle);
        return;
    }
    pthread_mutex_lock(&handle->mutex);
    handle->freed = true;
    eventfd_write(handle->bell, 1);
    pthread_mutex_unlock(&handle->mutex);
}

/* The threads of freed handles are about to end, unless one is stuck in looking up a name. */
static bool driver_free(struct driver *driver)
{
    struct remote *remote = CONTAINER_OF(driver, struct remote, driver);

    for (int64_t end = monotonic_now() + SECOND; remote->threads; usleep(1000))
        if (monotonic_now() >= end)
            return false;
    free(remote);
    return true;
}

struct driver *remote_driver_new(struct loop *loop)
{
    struct remote *remote = NEW(struct remote, 1);

    remote->driver = (struct driver){path_is_remote, handle_new,  submit, cancel,
                                     handle_free,    driver_free, fence,  NULL};
    remote->loop = loop;
    remote->end_of_turn.run = end_turn;
    STAILQ_INIT(&remote->staging);
    return &remote->driver;
}
