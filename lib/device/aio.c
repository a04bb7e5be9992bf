/*
 * The libaio back end. io_submit() blocks on tmpfs, on buffered files and on writes that extend a
 * file, so workers make the calls. There are as many as the handles need, and a handle can tie up
 * only a few, so a hung member holds up no other. One reaper collects the completions of all.
 *
 * Waking a thread costs more than a small request. So the loop hands over a whole turn's requests
 * and wakes one worker, each worker wakes the next, and small transfers share a system call. Those
 * that are neighbours on the disk also share one vectored request, whichever fibers made them.
 *
 * A flush blocks its worker for long. So a handle's flushes have a queue and a worker of their own,
 * and transfers never wait behind them. One fsync() serves all that were waiting when it began.
 *
 * Two errors are the host's and not the member's, so a transfer does not end with them. After
 * ENOMEM it is tried again until it is cancelled. After EFAULT it goes through a buffer of ordinary
 * memory.
 */
#include "device/direct.h"
#include "runtime/cores.h"
#include "runtime/shards.h"
#include "runtime/thread.h"

#include <errno.h>
#include <semaphore.h>
#include <time.h>
#include <unistd.h>

#define WORKERS_PER_HANDLE 2
#define READERS_PER_HANDLE 8
#define THREAD_STACK_BYTES (512 * KIB)
#define CONTEXT_EVENTS 2048
#define REAP_EVENTS 256
#define BUNCH_TASKS 64
#define BUNCH_BYTES (256 * KIB)

struct aio {
    struct driver driver;
    struct loop *loop;
    io_context_t context;
    pthread_t reaper;
    unsigned cores;
    sem_t summons; /* idle workers wait here */

    struct direct *directs[1 + MAX_SHARDS]; /* each is its shard's, or NULL */

    /* The main thread's. */
    struct tasks staged;
    struct completion hand_over;
    bool deferred;

    pthread_mutex_t mutex; /* guards the rest, and every handle but for its file */
    pthread_cond_t changed;
    TAILQ_HEAD(, handle) ready; /* those with work for one more worker */
    unsigned tasks;             /* handed over, and not finished */
    unsigned closing;           /* of those, the ones that free a handle */
    unsigned in_kernel;         /* the reaper sleeps on `changed` while there are none */
    unsigned workers, idle, busy;
    bool summoned; /* a worker is on its way to `ready` */
    bool stopping;
};

static_assert(sizeof(struct task) <= sizeof(((struct request *)0)->driver_room), "a task fits");

struct handle {
    struct file file;
    struct tasks queue, flushes;
    unsigned workers, cancels; /* `workers` are those of `queue` */
    bool flushing, is_ready, closed;
    struct task farewell; /* closes and frees it */
    TAILQ_ENTRY(handle) link;
};

static void *serve(void *arg);

/* From here to submit_bunch(), each needs the mutex held. */
static int add_worker(struct aio *aio)
{
    pthread_t thread;
    int failure = thread_start(&thread, THREAD_STACK_BYTES, serve, aio);

    if (failure)
        return failure;
    pthread_detach(thread);
    aio->workers++;
    aio->summoned = true;
    return 0;
}

/* Drops the mutex, so that the worker need not wait for it. If none can be started, the work waits
 * for a busy one. */
static void summon_and_unlock(struct aio *aio)
{
    bool wanted = !TAILQ_EMPTY(&aio->ready) && !aio->summoned;
    bool wake = wanted && aio->idle;

    aio->idle -= wake;
    aio->summoned |= wake;
    if (wanted && !wake)
        add_worker(aio);
    pthread_mutex_unlock(&aio->mutex);
    if (wake)
        sem_post(&aio->summons);
}

static bool wants_flusher(const struct handle *handle)
{
    return !handle->flushing && !STAILQ_EMPTY(&handle->flushes);
}

/* Where the submit does the copying, a file's large reads gain from every idle core. Its writes do
 * not, since each holds the file's lock. */
static bool wants_worker(const struct aio *aio, const struct handle *handle)
{
    const struct task *next = STAILQ_FIRST(&handle->queue);
    const struct request *request = next ? next->request : NULL;

    if (request && request->kind == REQUEST_READ && request->length >= BUNCH_BYTES &&
        aio->busy < aio->cores)
        return handle->workers < READERS_PER_HANDLE;
    return next && handle->workers < WORKERS_PER_HANDLE;
}

static void update_readiness(struct aio *aio, struct handle *handle)
{
    bool is_ready = wants_flusher(handle) || wants_worker(aio, handle);

    if (is_ready && !handle->is_ready)
        TAILQ_INSERT_TAIL(&aio->ready, handle, link);
    if (!is_ready && handle->is_ready)
        TAILQ_REMOVE(&aio->ready, handle, link);
    handle->is_ready = is_ready;
}

static void enqueue(struct aio *aio, struct task *task)
{
    bool is_flush = task->request && task->request->kind == REQUEST_FLUSH;
    struct tasks *queue = is_flush ? &task->handle->flushes : &task->handle->queue;

    STAILQ_INSERT_TAIL(queue, task, link);
    update_readiness(aio, task->handle);
}

/* The task lies in its request, so it must not be touched afterwards. */
static void finish(struct aio *aio, struct task *task, int result)
{
    aio->tasks--;
    free(task->bounce);
    if (task->request) {
        task->request->result = result;
        loop_post(aio->loop, &task->request->done);
    } else {
        task->handle->closed = true;
        aio->closing--;
        pthread_cond_broadcast(&aio->changed);
    }
}

/* A transfer that met one of the host's errors goes back to the workers, with that as its
 * result. */
static void finish_or_retry(struct aio *aio, struct task *task, int result)
{
    bool is_ours = result == -ENOMEM || (result == -EFAULT && !task->bounce);

    /* The kernel gives ENOSPC past a device's end, but that is the loss of a disk. */
    if (result == -ENOSPC && file_has_shrunk(task->file))
        result = -ENXIO;
    task->result = result;
    if (!is_ours || !is_transfer(task))
        finish(aio, task, result);
    else if (task->cancels != task->handle->cancels)
        finish(aio, task, -ECANCELED);
    else
        enqueue(aio, task);
}

/* Unless all succeeded, each goes back to the workers alone, so that each gets its own result. */
static void reaped_merged(struct aio *aio, struct task *first, long returned)
{
    for (const struct task *task = first; task; task = task->merged)
        returned -= (long)task->request->length;
    for (struct task *task = first, *next; task; task = next) {
        next = task->merged;
        task->merged = NULL;
        task->alone = true;
        if (!returned)
            finish(aio, task, 0);
        else if (task->cancels != task->handle->cancels)
            finish(aio, task, -ECANCELED);
        else
            enqueue(aio, task);
    }
}

/* What is left of a transfer goes back to the workers, since the reaper must not block. */
static void reaped(struct aio *aio, struct task *task, long returned)
{
    aio->in_kernel--;
    if (task->merged) {
        reaped_merged(aio, task, returned);
        return;
    }
    if (returned < 0) {
        finish_or_retry(aio, task, (int)returned);
        return;
    }
    task->done += (uint64_t)returned;
    task->fell_short = (unsigned long)returned < task->iocb.u.c.nbytes;
    if (task->done == task->request->length && !task->bounce)
        finish(aio, task, 0);
    else
        enqueue(aio, task);
}

/* A full bunch still takes the small transfers that will merge with its last. In memory that would
 * save no seek, and only delay the answers. */
static bool joins_bunch(const struct task *last, const struct task *next, uint64_t bytes)
{
    return is_transfer(last) && is_transfer(next) &&
           (bytes < BUNCH_BYTES ||
            (bytes < MERGED_BYTES && !next->file->in_memory && task_follows(last, next) &&
             (next->request->kind == REQUEST_WRITE || next->request->length < BUNCH_BYTES)));
}

/* One task, or several transfers. */
static unsigned take_bunch(struct handle *handle, struct task **bunch)
{
    unsigned count = 0;
    uint64_t bytes = 0;

    do {
        bunch[count] = tasks_pop(&handle->queue);
        bytes += is_transfer(bunch[count]) ? bunch[count]->request->length : 0;
    } while (++count < BUNCH_TASKS &&
             joins_bunch(bunch[count - 1], STAILQ_FIRST(&handle->queue), bytes));
    return count;
}

/* A submit may take only the first few. An error is about the first. */
static void submit_bunch(struct aio *aio, struct iocb **iocbs, unsigned count)
{
    pthread_mutex_lock(&aio->mutex);
    if (!aio->in_kernel)
        pthread_cond_broadcast(&aio->changed);
    aio->in_kernel += count;
    pthread_mutex_unlock(&aio->mutex);
    for (unsigned next = 0; next < count;) {
        int taken = io_submit(aio->context, count - next, iocbs + next);

        if (taken > 0) {
            next += (unsigned)taken;
        } else if (taken == 0 || taken == -EAGAIN) {
            usleep(PAUSE_MICROSECONDS);
        } else {
            pthread_mutex_lock(&aio->mutex);
            reaped(aio, iocbs[next++]->data, taken);
            pthread_mutex_unlock(&aio->mutex);
        }
    }
}

/* Leaves the tasks that have ended at the start of `bunch`, and returns how many those are. */
static unsigned run_bunch(struct aio *aio, struct file *file, struct task **bunch, unsigned count)
{
    struct task *prepared[BUNCH_TASKS];
    struct iovec vectors[BUNCH_TASKS];
    struct iocb *iocbs[BUNCH_TASKS];
    unsigned ended = 0, submits = 0;

    for (unsigned i = 0; i < count; i++) {
        struct task *task = bunch[i];

        if (!task->request)
            file_destroy(file);
        else
            task->result =
                is_transfer(task) ? task_prepare(task) : file_perform(file, task->request);
        if (is_transfer(task) && task->result == -EINPROGRESS)
            prepared[submits++] = task;
        else
            bunch[ended++] = task;
    }
    if (submits)
        submit_bunch(aio, iocbs, tasks_merge(prepared, submits, vectors, iocbs));
    return ended;
}

/* Sends the handle to the back, so that each gets its turn, and drops the mutex. */
static void begin_work(struct aio *aio, struct handle *handle)
{
    TAILQ_REMOVE(&aio->ready, handle, link);
    handle->is_ready = false;
    update_readiness(aio, handle);
    summon_and_unlock(aio);
}

/* This and the next are called with the mutex held, and drop it while they work. */
static void serve_flushes(struct aio *aio, struct handle *handle)
{
    struct tasks flushes = STAILQ_HEAD_INITIALIZER(flushes);

    STAILQ_CONCAT(&flushes, &handle->flushes);
    handle->flushing = true;
    begin_work(aio, handle);

    int result = file_perform(&handle->file, STAILQ_FIRST(&flushes)->request);

    pthread_mutex_lock(&aio->mutex);
    for (struct task *task; (task = tasks_pop(&flushes));)
        finish(aio, task, result);
    handle->flushing = false;
    update_readiness(aio, handle);
}

static void serve_queue(struct aio *aio, struct handle *handle)
{
    struct task *bunch[BUNCH_TASKS];
    unsigned count = take_bunch(handle, bunch);

    aio->busy++;
    handle->workers++;
    begin_work(aio, handle);
    count = run_bunch(aio, &handle->file, bunch, count);
    pthread_mutex_lock(&aio->mutex);
    for (unsigned i = 0; i < count; i++)
        finish_or_retry(aio, bunch[i], bunch[i]->result);
    aio->busy--;
    handle->workers--;
    update_readiness(aio, handle);
    if (handle->closed && !handle->workers)
        free(handle);
}

static void *serve(void *arg)
{
    struct aio *aio = arg;

    pthread_mutex_lock(&aio->mutex);
    while (!aio->stopping) {
        aio->summoned = false;
        for (struct handle *handle; (handle = TAILQ_FIRST(&aio->ready));)
            (wants_flusher(handle) ? serve_flushes : serve_queue)(aio, handle);
        if (aio->stopping)
            break;
        aio->idle++;
        pthread_mutex_unlock(&aio->mutex);
        while (sem_wait(&aio->summons) < 0)
            ;
        pthread_mutex_lock(&aio->mutex);
    }
    aio->workers--;
    pthread_cond_broadcast(&aio->changed);
    pthread_mutex_unlock(&aio->mutex);
    return NULL;
}

static void *reap(void *arg)
{
    struct aio *aio = arg;
    struct io_event events[REAP_EVENTS];

    pthread_mutex_lock(&aio->mutex);
    while (!aio->stopping) {
        /* The submit that it waits for may yet be refused. */
        struct timespec patience = {.tv_nsec = 100 * MILLISECOND};

        if (!aio->in_kernel) {
            pthread_cond_wait(&aio->changed, &aio->mutex);
            continue;
        }
        pthread_mutex_unlock(&aio->mutex);

        int count = io_getevents(aio->context, 1, REAP_EVENTS, events, &patience);

        pthread_mutex_lock(&aio->mutex);
        for (int i = 0; i < count; i++)
            reaped(aio, events[i].data, (long)events[i].res);
        summon_and_unlock(aio);
        pthread_mutex_lock(&aio->mutex);
    }
    pthread_mutex_unlock(&aio->mutex);
    return NULL;
}

static struct handle *handle_new(struct driver *driver, const char *path)
{
    struct handle *handle = NEW(struct handle, 1);

    (void)driver;
    file_init(&handle->file, path);
    STAILQ_INIT(&handle->queue);
    STAILQ_INIT(&handle->flushes);
    return handle;
}

static struct task *task_for(struct handle *handle, struct request *request)
{
    struct task *task = request ? (struct task *)request->driver_room : &handle->farewell;

    *task = (struct task){.request = request, .handle = handle, .file = &handle->file};
    return task;
}

static void stage(struct aio *aio, struct handle *handle, struct request *request)
{
    struct task *task = task_for(handle, request);

    STAILQ_INSERT_TAIL(&aio->staged, task, link);
}

/* Any thread. */
static void give_to_workers(void *arg, struct tasks *tasks)
{
    struct aio *aio = arg;

    pthread_mutex_lock(&aio->mutex);
    for (struct task *task; (task = tasks_pop(tasks));) {
        aio->tasks++;
        aio->closing += !task->request;
        task->cancels = task->handle->cancels;
        enqueue(aio, task);
    }
    summon_and_unlock(aio);
}

static void hand_over(struct aio *aio)
{
    give_to_workers(aio, &aio->staged);
}

static void end_of_turn(struct completion *completion)
{
    struct aio *aio = CONTAINER_OF(completion, struct aio, hand_over);

    aio->deferred = false;
    hand_over(aio);
}

static void submit(struct driver *driver, struct handle *handle, struct request *request)
{
    struct aio *aio = CONTAINER_OF(driver, struct aio, driver);

    stage(aio, handle, request);
    if (!aio->deferred)
        loop_defer(aio->loop, &aio->hand_over);
    aio->deferred = true;
}

static void submit_from_shard(struct driver *driver, struct handle *handle, struct request *request)
{
    struct aio *aio = CONTAINER_OF(driver, struct aio, driver);
    struct direct **direct = &aio->directs[request->done.shard];

    if (!*direct)
        *direct = direct_new(aio->loop, give_to_workers, aio);
    direct_submit(*direct, task_for(handle, request));
}

static void cancel(struct driver *driver, struct handle *handle)
{
    struct aio *aio = CONTAINER_OF(driver, struct aio, driver);

    hand_over(aio);
    pthread_mutex_lock(&aio->mutex);
    handle->cancels++;
    STAILQ_CONCAT(&handle->queue, &handle->flushes);
    for (struct task *task; (task = tasks_pop(&handle->queue));)
        finish(aio, task, -ECANCELED);
    update_readiness(aio, handle);
    pthread_mutex_unlock(&aio->mutex);
}

static void handle_free(struct driver *driver, struct handle *handle)
{
    struct aio *aio = CONTAINER_OF(driver, struct aio, driver);

    stage(aio, handle, NULL);
    hand_over(aio);
}

/* Only with no task left, so no worker is stuck. */
static void destroy(struct aio *aio)
{
    pthread_mutex_lock(&aio->mutex);
    aio->stopping = true;
    pthread_cond_broadcast(&aio->changed);
    for (; aio->idle; aio->idle--)
        sem_post(&aio->summons);
    while (aio->workers)
        pthread_cond_wait(&aio->changed, &aio->mutex);
    pthread_mutex_unlock(&aio->mutex);
    if (aio->reaper)
        pthread_join(aio->reaper, NULL);
    if (aio->context)
        io_destroy(aio->context);
    for (unsigned shard = 1; shard <= MAX_SHARDS; shard++)
        direct_free(aio->directs[shard]);
    sem_destroy(&aio->summons);
    pthread_cond_destroy(&aio->changed);
    pthread_mutex_destroy(&aio->mutex);
    free(aio);
}

static bool driver_free(struct driver *driver)
{
    struct aio *aio = CONTAINER_OF(driver, struct aio, driver);
    struct timespec deadline;

    /* Freed handles are about to be closed, unless that has hung. */
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += 2;
    pthread_mutex_lock(&aio->mutex);
    while (aio->closing && aio->tasks == aio->closing &&
           !pthread_cond_clockwait(&aio->changed, &aio->mutex, CLOCK_MONOTONIC, &deadline))
        ;

    bool quiet = !aio->tasks;

    pthread_mutex_unlock(&aio->mutex);
    for (unsigned shard = 1; shard <= MAX_SHARDS; shard++)
        quiet &= direct_is_idle(aio->directs[shard]);
    if (quiet)
        destroy(aio);
    return quiet;
}

struct driver *aio_driver_new(struct loop *loop)
{
    struct aio *aio = NEW(struct aio, 1);

    aio->driver = (struct driver){NULL,        handle_new,  submit, cancel,
                                  handle_free, driver_free, NULL,   submit_from_shard};
    aio->loop = loop;
    aio->cores = usable_cores();
    aio->hand_over.run = end_of_turn;
    STAILQ_INIT(&aio->staged);
    TAILQ_INIT(&aio->ready);
    sem_init(&aio->summons, 0, 0);
    pthread_mutex_init(&aio->mutex, NULL);
    pthread_cond_init(&aio->changed, NULL);

    int failure = -io_setup(CONTEXT_EVENTS, &aio->context);

    pthread_mutex_lock(&aio->mutex);
    if (!failure)
        failure = add_worker(aio);
    pthread_mutex_unlock(&aio->mutex);
    if (!failure)
        failure = thread_start(&aio->reaper, THREAD_STACK_BYTES, reap, aio);
    if (!failure)
        return &aio->driver;
    aio->reaper = 0;
    destroy(aio);
    errno = failure;
    return NULL;
}
