/* A request on its way through aio.c, and the control block that the kernel gets for it. */
#pragma once

#include "device/file.h"
#include "runtime/util.h"

#include <libaio.h>
#include <sys/uio.h>

#define PAUSE_MICROSECONDS 1000 /* while the kernel is short of events or of memory */
/* A hard disk moves this much in about the time of one seek. */
#define MERGED_BYTES MIB

/* It belongs in turn to the loop, a worker, the kernel and the reaper. */
struct task {
    struct iocb iocb;
    struct request *request; /* NULL: close and free the handle */
    struct handle *handle;
    struct file *file;   /* the handle's */
    struct task *merged; /* the next that the same control block carries */
    uint64_t done;       /* bytes */
    uint64_t began_at;   /* where the last submit began */
    bool fell_short;
    bool alone;       /* it was merged, and that did not succeed */
    uint8_t *bounce;  /* stands in for the request's buffer, or NULL */
    unsigned cancels; /* the handle's, when it was handed over */
    int result;
    STAILQ_ENTRY(task) link;
};

STAILQ_HEAD(tasks, task);

static inline struct task *tasks_pop(struct tasks *tasks)
{
    struct task *task = STAILQ_FIRST(tasks);

    if (task)
        STAILQ_REMOVE_HEAD(tasks, link);
    return task;
}

static inline bool is_transfer(const struct task *task)
{
    return task && task->request &&
           (task->request->kind == REQUEST_READ || task->request->kind == REQUEST_WRITE);
}

/* Whether the second transfer goes on where the first ends, in the same direction. */
static inline bool task_follows(const struct task *first, const struct task *second)
{
    return first->file == second->file && first->request->kind == second->request->kind &&
           first->request->offset + first->request->length == second->request->offset;
}

/* Returns -EINPROGRESS if the transfer's `iocb` is to be submitted, or else its result. */
int task_prepare(struct task *task);
/* Sorts prepared transfers by file and offset, and merges neighbours. Returns how many `iocbs` that
 * makes. They point into `vectors`, which needs room for `count`, until they have been submitted.
 */
unsigned tasks_merge(struct task **tasks, unsigned count, struct iovec *vectors,
                     struct iocb **iocbs);
