/*
 * The libaio back end. io_submit() blocks on tmpfs, on buffered files and on writes that extend a
 * file, so each handle submits from threads of its own, and a hung member holds up no other. One
 * reaper collects the completions of all.
 */
#include "base/util.h"
#include "io/file.h"

#include <errno.h>
#include <libaio.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#define THREADS_PER_HANDLE 2
#define THREAD_STACK_BYTES (512 * KIB)
#define CONTEXT_EVENTS 2048
#define REAP_EVENTS 64
#define FULL_PAUSE_MICROSECONDS 1000

struct aio {
    struct storage storage;
    struct loop *loop;
    io_context_t context;
    pthread_t reaper;

    pthread_mutex_t mutex; /* guards the rest, and every handle but for its file */
    pthread_cond_t changed;
    unsigned requests;  /* not yet posted */
    unsigned in_kernel; /* the reaper sleeps on `changed` while there are none */
    unsigned threads;
    bool stopping;
};

/* A request's progress. It belongs in turn to the queue, a thread, the kernel and the reaper. */
struct task {
    struct iocb iocb;
    struct request *request;
    struct handle *handle;
    uint64_t done;     /* bytes */
    uint64_t began_at; /* where the last submit began */
    bool fell_short;
    STAILQ_ENTRY(task) link;
};

/* Once freed, it belongs to its threads, and the last of them closes it. */
struct handle {
    struct aio *aio;
    struct file file;
    STAILQ_HEAD(, task) queue;
    pthread_cond_t wake;
    unsigned queued, threads, idle;
    bool freed;
};

/* Signals are for the loop's thread, so workers block them all. Returns 0 or an errno. */
static int start_thread(pthread_t *thread, void *(*run)(void *arg), void *arg)
{
    pthread_attr_t attributes;
    sigset_t all, before;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);

    int failure = pthread_create(thread, &attributes, run, arg);

    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return failure;
}

/* This and the next two need the mutex held. */
static void finish(struct aio *aio, struct task *task, int result)
{
    task->request->result = result;
    loop_post(aio->loop, &task->request->done);
    aio->requests--;
    free(task);
}

static void enqueue(struct handle *handle, struct task *task)
{
    STAILQ_INSERT_TAIL(&handle->queue, task, link);
    handle->queued++;
    pthread_cond_signal(&handle->wake);
}

static struct task *dequeue(struct handle *handle)
{
    struct task *task = STAILQ_FIRST(&handle->queue);

    if (task) {
        STAILQ_REMOVE_HEAD(&handle->queue, link);
        handle->queued--;
    }
    return task;
}

/* What is left of a transfer goes back to the handle's threads, since the reaper must not block. */
static void reaped(struct aio *aio, struct task *task, long returned)
{
    aio->in_kernel--;
    if (returned < 0) {
        finish(aio, task, (int)returned);
        return;
    }
    task->done += (uint64_t)returned;
    task->fell_short = (unsigned long)returned < task->iocb.u.c.nbytes;
    if (task->done == task->request->length)
        finish(aio, task, 0);
    else
        enqueue(task->handle, task);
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
    }
    pthread_mutex_unlock(&aio->mutex);
    return NULL;
}

/* One request a call, so a submit is never partial: it is taken, or refused for now or for good. */
static void hand_to_kernel(struct aio *aio, struct task *task, uint64_t length)
{
    const struct request *request = task->request;
    uint64_t offset = request->offset + task->done;
    struct iocb *iocb = &task->iocb;
    int taken;

    (request->kind == REQUEST_READ ? io_prep_pread : io_prep_pwrite)(
        iocb, task->handle->file.fd, (char *)request->buffer + task->done, length,
        (long long)offset);
    iocb->data = task;
    task->began_at = task->done;

    pthread_mutex_lock(&aio->mutex);
    if (!aio->in_kernel++)
        pthread_cond_broadcast(&aio->changed);
    pthread_mutex_unlock(&aio->mutex);
    while ((taken = io_submit(aio->context, 1, &iocb)) == -EAGAIN || taken == 0)
        usleep(FULL_PAUSE_MICROSECONDS);
    if (taken < 0) {
        pthread_mutex_lock(&aio->mutex);
        reaped(aio, task, taken);
        pthread_mutex_unlock(&aio->mutex);
    }
}

/* A short read at the end is made up with zeros. Anything else goes on while it gets further. */
static int recover_short(const struct file *file, struct task *task)
{
    const struct request *request = task->request;
    uint64_t end = UINT64_MAX;
    int result = request->kind == REQUEST_READ ? file_end(file, &end) : 0;

    if (result)
        return result;
    if (request->offset + task->done >= end) {
        memset((char *)request->buffer + task->done, 0, request->length - task->done);
        task->done = request->length;
        return 0;
    }
    task->done = round_down(task->done, file->alignment);
    return task->done > task->began_at ? 0 : -EIO;
}

/* Returns -EINPROGRESS once the task is no longer the caller's. */
static int transfer(struct handle *handle, struct task *task)
{
    const struct request *request = task->request;
    struct file *file = &handle->file;

    if (file->fd < 0)
        return -EBADF;

    int result = task->fell_short ? recover_short(file, task) : 0;
    uint64_t left = request->length - task->done;

    if (result || !left)
        return result;
    if (request->kind == REQUEST_WRITE && left < file->alignment)
        return file_write_tail(file, (char *)request->buffer + task->done,
                               request->offset + task->done, left);
    hand_to_kernel(handle->aio, task,
                   request->kind == REQUEST_READ ? left : round_down(left, file->alignment));
    return -EINPROGRESS;
}

static void run_task(struct handle *handle, struct task *task)
{
    enum request_kind kind = task->request->kind;
    bool is_transfer = kind == REQUEST_READ || kind == REQUEST_WRITE;

    pthread_mutex_unlock(&handle->aio->mutex);

    int result = is_transfer ? transfer(handle, task) : file_perform(&handle->file, task->request);

    pthread_mutex_lock(&handle->aio->mutex);
    if (!is_transfer || result != -EINPROGRESS)
        finish(handle->aio, task, result);
}

static void destroy_handle(struct handle *handle)
{
    file_destroy(&handle->file);
    pthread_cond_destroy(&handle->wake);
    free(handle);
}

static void *serve(void *arg)
{
    struct handle *handle = arg;
    struct aio *aio = handle->aio;

    pthread_mutex_lock(&aio->mutex);
    while (!handle->freed) {
        struct task *task = dequeue(handle);

        if (task) {
            run_task(handle, task);
        } else {
            handle->idle++;
            pthread_cond_wait(&handle->wake, &aio->mutex);
            handle->idle--;
        }
    }
    if (--handle->threads == 0) {
        pthread_mutex_unlock(&aio->mutex);
        destroy_handle(handle);
        pthread_mutex_lock(&aio->mutex);
    }
    aio->threads--;
    pthread_cond_broadcast(&aio->changed);
    pthread_mutex_unlock(&aio->mutex);
    return NULL;
}

static struct handle *handle_new(struct storage *storage, const char *path)
{
    struct handle *handle = NEW(struct handle, 1);

    handle->aio = CONTAINER_OF(storage, struct aio, storage);
    file_init(&handle->file, path);
    STAILQ_INIT(&handle->queue);
    pthread_cond_init(&handle->wake, NULL);
    return handle;
}

static void submit(struct storage *storage, struct handle *handle, struct request *request)
{
    struct aio *aio = CONTAINER_OF(storage, struct aio, storage);
    struct task *task = NEW(struct task, 1);
    pthread_t thread;

    task->request = request;
    task->handle = handle;
    pthread_mutex_lock(&aio->mutex);
    aio->requests++;
    if (handle->queued >= handle->idle && handle->threads < THREADS_PER_HANDLE &&
        start_thread(&thread, serve, handle) == 0) {
        pthread_detach(thread);
        handle->threads++;
        aio->threads++;
    }
    if (handle->threads)
        enqueue(handle, task);
    else
        finish(aio, task, -EAGAIN);
    pthread_mutex_unlock(&aio->mutex);
}

static void cancel(struct storage *storage, struct handle *handle)
{
    struct aio *aio = CONTAINER_OF(storage, struct aio, storage);

    pthread_mutex_lock(&aio->mutex);
    for (struct task *task; (task = dequeue(handle));)
        finish(aio, task, -ECANCELED);
    pthread_mutex_unlock(&aio->mutex);
}

static void handle_free(struct storage *storage, struct handle *handle)
{
    struct aio *aio = CONTAINER_OF(storage, struct aio, storage);

    pthread_mutex_lock(&aio->mutex);
    handle->freed = true;
    pthread_cond_broadcast(&handle->wake);
    if (!handle->threads)
        destroy_handle(handle); /* it has never been open, so this cannot block */
    pthread_mutex_unlock(&aio->mutex);
}

static void destroy(struct aio *aio)
{
    if (aio->context)
        io_destroy(aio->context);
    pthread_cond_destroy(&aio->changed);
    pthread_mutex_destroy(&aio->mutex);
    free(aio);
}

struct storage *aio_storage_new(struct loop *loop)
{
    struct aio *aio = NEW(struct aio, 1);

    aio->storage = (struct storage){handle_new, submit, cancel, handle_free};
    aio->loop = loop;
    pthread_mutex_init(&aio->mutex, NULL);
    pthread_cond_init(&aio->changed, NULL);

    int failure = -io_setup(CONTEXT_EVENTS, &aio->context);

    if (!failure)
        failure = start_thread(&aio->reaper, reap, aio);
    if (!failure)
        return &aio->storage;
    destroy(aio);
    errno = failure;
    return NULL;
}

bool aio_storage_free(struct storage *storage)
{
    struct aio *aio = CONTAINER_OF(storage, struct aio, storage);
    struct timespec deadline;
    int late = 0;

    /* The threads of freed handles are on their way out, unless a close has hung. */
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += 2;
    pthread_mutex_lock(&aio->mutex);
    while (!aio->requests && aio->threads && !late)
        late = pthread_cond_clockwait(&aio->changed, &aio->mutex, CLOCK_MONOTONIC, &deadline);

    bool quiet = !aio->requests && !aio->threads;

    aio->stopping = quiet;
    pthread_cond_broadcast(&aio->changed);
    pthread_mutex_unlock(&aio->mutex);
    if (quiet) {
        pthread_join(aio->reaper, NULL);
        destroy(aio);
    }
    return quiet;
}
