#include "device/task.h"

#include <errno.h>
#include <unistd.h>

static uint8_t *buffer_of(const struct task *task)
{
    return task->bounce ?: task->request->buffer;
}

static void recover_from_host(struct task *task)
{
    const struct request *request = task->request;

    if (task->result == -ENOMEM)
        usleep(PAUSE_MICROSECONDS);
    if (task->result == -EFAULT)
        task->bounce =
            memcpy(must(aligned_alloc(PAGE_BYTES, round_up(request->length, PAGE_BYTES))),
                   request->buffer, request->length);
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
        memset(buffer_of(task) + task->done, 0, request->length - task->done);
        task->done = request->length;
        return 0;
    }
    task->done = round_down(task->done, file->alignment);
    return task->done > task->began_at ? 0 : -EIO;
}

int task_prepare(struct task *task)
{
    struct file *file = task->file;
    const struct request *request = task->request;

    if (file->fd < 0)
        return -EBADF;
    recover_from_host(task);

    int result = task->fell_short ? recover_short(file, task) : 0;
    uint64_t left = request->length - task->done, offset = request->offset + task->done;

    task->fell_short = false;
    if (!left && task->bounce && request->kind == REQUEST_READ)
        memcpy(request->buffer, task->bounce, request->length);
    if (result || !left)
        return result;

    uint8_t *buffer = buffer_of(task) + task->done;

    if (request->kind == REQUEST_READ)
        io_prep_pread(&task->iocb, file->fd, buffer, left, (long long)offset);
    else if (left >= file->alignment)
        io_prep_pwrite(&task->iocb, file->fd, buffer, round_down(left, file->alignment),
                       (long long)offset);
    else
        return file_write_tail(file, buffer, offset, left);
    task->iocb.data = task;
    task->began_at = task->done;
    return -EINPROGRESS;
}

static bool comes_before(const struct task *first, const struct task *second)
{
    const struct request *a = first->request, *b = second->request;

    if (first->file != second->file)
        return first->file->fd < second->file->fd;
    return a->kind != b->kind ? a->kind < b->kind : a->offset < b->offset;
}

/* By insertion, since they are few and mostly in order. */
static void sort_tasks(struct task **tasks, unsigned count)
{
    for (unsigned i = 1, at; i < count; i++) {
        struct task *task = tasks[i];

        for (at = i; at && comes_before(task, tasks[at - 1]); at--)
            tasks[at] = tasks[at - 1];
        tasks[at] = task;
    }
}

static bool may_merge(const struct task *task)
{
    return !task->alone && !task->bounce && task->iocb.u.c.nbytes == task->request->length;
}

unsigned tasks_merge(struct task **tasks, unsigned count, struct iovec *vectors,
                     struct iocb **iocbs)
{
    unsigned made = 0;

    sort_tasks(tasks, count);
    for (unsigned first = 0, end; first < count; first = end) {
        const struct request *request = tasks[first]->request;
        struct iocb *iocb = iocbs[made++] = &tasks[first]->iocb;

        for (end = first + 1; end < count && may_merge(tasks[end - 1]) && may_merge(tasks[end]) &&
                              task_follows(tasks[end - 1], tasks[end]);
             end++)
            tasks[end - 1]->merged = tasks[end];
        if (end == first + 1)
            continue;
        for (unsigned i = first; i < end; i++)
            vectors[i] = (struct iovec){tasks[i]->request->buffer, tasks[i]->request->length};
        (request->kind == REQUEST_READ ? io_prep_preadv : io_prep_pwritev)(
            iocb, iocb->aio_fildes, vectors + first, (int)(end - first),
            (long long)request->offset);
        iocb->data = tasks[first];
    }
    return made;
}
