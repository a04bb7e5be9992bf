#include "device/direct.h"

#include "runtime/shards.h"

#include <errno.h>

#define EVENTS 256
#define AT_ONCE 64

struct direct {
    struct loop *loop;
    io_context_t context; /* NULL if the kernel gave none */
    int doorbell;
    unsigned in_kernel;
    struct tasks staged, for_workers;
    struct completion start_of_turn, end_of_turn;
    void (*pass_on)(void *arg, struct tasks *tasks);
    void *arg;
};

static void finish(struct task *task, int result)
{
    task->request->result = result;
    task->request->done.run(&task->request->done);
}

static void leave_to_workers(struct direct *direct, struct task *task)
{
    *task = (struct task){.request = task->request, .handle = task->handle, .file = task->file};
    STAILQ_INSERT_TAIL(&direct->for_workers, task, link);
}

/* A second try would hide these from those who count a disk's errors. */
static bool is_disk_error(long returned)
{
    return returned == -EIO || returned == -ENODATA || returned == -EILSEQ;
}

static void reaped(struct direct *direct, struct task *first, long returned)
{
    if (!first->merged && is_disk_error(returned)) {
        finish(first, (int)returned);
        return;
    }
    if (returned == -EOPNOTSUPP)
        first->file->takes_nowait = false;
    for (const struct task *task = first; task; task = task->merged)
        returned -= (long)task->request->length;
    for (struct task *task = first, *next; task; task = next) {
        next = task->merged;
        if (returned)
            leave_to_workers(direct, task);
        else
            finish(task, 0);
    }
}

static void reap(struct direct *direct)
{
    struct io_event events[EVENTS];
    int count = direct->in_kernel
                    ? io_getevents(direct->context, 0, EVENTS, events, &(struct timespec){0})
                    : 0;

    for (int i = 0; i < count; i++) {
        direct->in_kernel--;
        reaped(direct, events[i].data, (long)events[i].res);
    }
    if (!STAILQ_EMPTY(&direct->for_workers))
        direct->pass_on(direct->arg, &direct->for_workers);
}

/* A submit may take only the first few. An error is about the first. */
static void submit_all(struct direct *direct, struct task **tasks, unsigned count)
{
    struct iovec vectors[AT_ONCE];
    struct iocb *iocbs[AT_ONCE];

    count = tasks_merge(tasks, count, vectors, iocbs);
    for (unsigned i = 0; i < count; i++)
        if (!((struct task *)iocbs[i]->data)->file->in_memory) {
            iocbs[i]->aio_rw_flags = RWF_NOWAIT;
            io_set_eventfd(iocbs[i], direct->doorbell);
        }
    for (unsigned next = 0; next < count;) {
        int taken = io_submit(direct->context, count - next, iocbs + next);

        if (taken > 0) {
            direct->in_kernel += (unsigned)taken;
            next += (unsigned)taken;
        } else {
            reaped(direct, iocbs[next++]->data, taken ?: -EAGAIN);
        }
    }
}

static bool can_submit(const struct direct *direct, const struct task *task, unsigned prepared)
{
    return direct->context && is_transfer(task) && task->request->length &&
           task->request->length % PAGE_BYTES == 0 && direct->in_kernel + prepared < EVENTS &&
           (task->file->in_memory || task->file->takes_nowait);
}

static void end_turn(struct completion *completion)
{
    struct direct *direct = CONTAINER_OF(completion, struct direct, end_of_turn);

    while (!STAILQ_EMPTY(&direct->staged)) {
        struct task *prepared[AT_ONCE], *task;
        unsigned count = 0;

        while (count < AT_ONCE && (task = tasks_pop(&direct->staged)))
            if (can_submit(direct, task, count) && task_prepare(task) == -EINPROGRESS)
                prepared[count++] = task;
            else if (!is_transfer(task) && task->file->in_memory &&
                     !file_perform(task->file, task->request))
                finish(task, 0);
            else
                leave_to_workers(direct, task);
        submit_all(direct, prepared, count);
        reap(direct);
    }
}

static void start_turn(struct completion *completion)
{
    reap(CONTAINER_OF(completion, struct direct, start_of_turn));
}

struct direct *direct_new(struct loop *loop, void (*pass_on)(void *arg, struct tasks *tasks),
                          void *arg)
{
    struct direct *direct = NEW(struct direct, 1);

    *direct = (struct direct){.loop = loop,
                              .staged = STAILQ_HEAD_INITIALIZER(direct->staged),
                              .for_workers = STAILQ_HEAD_INITIALIZER(direct->for_workers),
                              .start_of_turn.run = start_turn,
                              .end_of_turn.run = end_turn,
                              .pass_on = pass_on,
                              .arg = arg};
    direct->doorbell = loop_watch(loop, &direct->start_of_turn);
    if (io_setup(EVENTS, &direct->context))
        direct->context = NULL;
    return direct;
}

void direct_submit(struct direct *direct, struct task *task)
{
    if (STAILQ_EMPTY(&direct->staged))
        loop_defer(direct->loop, &direct->end_of_turn);
    STAILQ_INSERT_TAIL(&direct->staged, task, link);
}

bool direct_is_idle(const struct direct *direct)
{
    return !direct || !direct->in_kernel;
}

void direct_free(struct direct *direct)
{
    if (direct && direct->context)
        io_destroy(direct->context);
    free(direct);
}
