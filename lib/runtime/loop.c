#include "runtime/loop.h"

#include "runtime/context.h"
#include "runtime/recycler.h"
#include "runtime/util.h"

#include <assert.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

/* A busy loop looks at its descriptors only this often, since each look is a system call. */
#define POLL_GAP (MILLISECOND / 4)

TAILQ_HEAD(fibers, fiber);
STAILQ_HEAD(completions, completion);

struct fiber {
    struct loop *loop;
    struct context *context;
    void (*run)(void *arg);
    void *arg;
    TAILQ_ENTRY(fiber) link; /* in one of the loop's lists, unless it is running */

    /* What it waits for, and how that ended. */
    struct waiters *waiters;
    struct fiber *next_waiter;
    int64_t deadline;
    struct pollfd poll;
    bool woken;
};

struct loop {
    struct loop_host *host;
    struct context *context;
    struct fiber *running, *main;
    struct fibers runnable, waiting, polling, spare; /* those with a descriptor are `polling` */
    struct completions deferred;
    int64_t earliest; /* no deadline comes before it */
    int64_t next_poll;
    struct recycler recycler;

    pthread_mutex_t mutex; /* guards the rest, and orders `doorbell` before loop_free() */
    struct completions posted;
    bool asleep;
    int doorbell;
};

static int64_t read_clock(clockid_t clock)
{
    struct timespec time;

    clock_gettime(clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

int64_t monotonic_now(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

int64_t loop_now(struct loop *loop)
{
    return loop->host ? loop->host->now(loop->host) : monotonic_now();
}

int64_t loop_deadline(struct loop *loop, int64_t timeout)
{
    int64_t now = loop_now(loop);

    return now + MIN(timeout, NEVER - now);
}

int64_t loop_wall(struct loop *loop)
{
    return loop->host ? loop->host->wall(loop->host) : read_clock(CLOCK_REALTIME);
}

int64_t loop_suspended(struct loop *loop)
{
    if (loop->host)
        return 0;

    int64_t boot = read_clock(CLOCK_BOOTTIME);

    return boot - monotonic_now();
}

uint64_t loop_random(struct loop *loop)
{
    uint64_t value;

    if (loop->host)
        return loop->host->random(loop->host);
    if (getrandom(&value, sizeof value, 0) != sizeof value)
        abort();
    return value;
}

struct loop *loop_new(struct loop_host *host)
{
    struct loop *loop = NEW(struct loop, 1);

    loop->host = host;
    loop->context = context_of_thread();
    TAILQ_INIT(&loop->runnable);
    TAILQ_INIT(&loop->waiting);
    TAILQ_INIT(&loop->polling);
    TAILQ_INIT(&loop->spare);
    STAILQ_INIT(&loop->deferred);
    STAILQ_INIT(&loop->posted);
    pthread_mutex_init(&loop->mutex, NULL);
    loop->doorbell = -1;
    if (!host || !host->idle) {
        loop->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        if (loop->doorbell < 0)
            abort();
    }
    return loop;
}

void loop_free(struct loop *loop)
{
    assert(TAILQ_EMPTY(&loop->runnable) && TAILQ_EMPTY(&loop->waiting) &&
           TAILQ_EMPTY(&loop->polling));
    for (struct fiber *fiber = TAILQ_FIRST(&loop->spare), *next; fiber; fiber = next) {
        next = TAILQ_NEXT(fiber, link);
        context_free(fiber->context);
        free(fiber);
    }
    if (loop->doorbell >= 0)
        close(loop->doorbell);
    pthread_mutex_destroy(&loop->mutex);
    context_free(loop->context);
    recycler_empty(&loop->recycler);
    free(loop);
}

void *loop_take(struct loop *loop, size_t bytes)
{
    return memset(recycler_take(&loop->recycler, bytes), 0, bytes);
}

void loop_give(struct loop *loop, void *memory, size_t bytes)
{
    recycler_give(&loop->recycler, memory, bytes);
}

/* A finished fiber keeps its stack for the next loop_spawn(). */
static void fiber_main(void *arg)
{
    struct fiber *fiber = arg;
    struct loop *loop = fiber->loop;

    for (;;) {
        fiber->run(fiber->arg);
        if (loop->main == fiber)
            loop->main = NULL;
        TAILQ_INSERT_HEAD(&loop->spare, fiber, link);
        context_switch(fiber->context, loop->context);
    }
}

void loop_spawn(struct loop *loop, void (*run)(void *arg), void *arg)
{
    struct fiber *fiber = TAILQ_FIRST(&loop->spare);

    if (fiber) {
        TAILQ_REMOVE(&loop->spare, fiber, link);
    } else {
        fiber = NEW(struct fiber, 1);
        fiber->loop = loop;
        fiber->context = context_new(fiber_main, fiber);
    }
    fiber->run = run;
    fiber->arg = arg;
    TAILQ_INSERT_TAIL(&loop->runnable, fiber, link);
}

static struct fiber **find_waiter(struct waiters *waiters, const struct fiber *fiber)
{
    struct fiber **link = &waiters->first;

    while (*link != fiber)
        link = &(*link)->next_waiter;
    return link;
}

static struct fibers *list_of(const struct fiber *waiter)
{
    return waiter->poll.fd < 0 ? &waiter->loop->waiting : &waiter->loop->polling;
}

static void end_wait(struct fiber *fiber, bool woken)
{
    if (fiber->waiters)
        *find_waiter(fiber->waiters, fiber) = fiber->next_waiter;
    fiber->woken = woken;
    TAILQ_REMOVE(list_of(fiber), fiber, link);
    TAILQ_INSERT_TAIL(&fiber->loop->runnable, fiber, link);
}

bool loop_wait_fd(struct loop *loop, int fd, short events, struct waiters *waiters,
                  int64_t deadline)
{
    struct fiber *fiber = loop->running;

    assert(fiber);
    fiber->poll = (struct pollfd){.fd = fd, .events = events};
    fiber->deadline = deadline;
    fiber->waiters = waiters;
    fiber->next_waiter = NULL;
    if (waiters)
        *find_waiter(waiters, NULL) = fiber;
    TAILQ_INSERT_TAIL(list_of(fiber), fiber, link);
    loop->earliest = MIN(loop->earliest, deadline);
    context_switch(fiber->context, loop->context);
    return fiber->woken;
}

bool loop_wait(struct loop *loop, struct waiters *waiters, int64_t deadline)
{
    return loop_wait_fd(loop, -1, 0, waiters, deadline);
}

void loop_yield(struct loop *loop)
{
    struct fiber *fiber = loop->running;

    TAILQ_INSERT_TAIL(&loop->runnable, fiber, link);
    context_switch(fiber->context, loop->context);
}

void loop_wake(struct waiters *waiters)
{
    while (waiters->first)
        end_wait(waiters->first, true);
}

void lock_take(struct loop *loop, struct lock *lock)
{
    while (lock->held)
        loop_wait(loop, &lock->waiters, NEVER);
    lock->held = true;
}

void lock_give(struct lock *lock)
{
    lock->held = false;
    loop_wake(&lock->waiters);
}

void loop_post(struct loop *loop, struct completion *completion)
{
    pthread_mutex_lock(&loop->mutex);
    STAILQ_INSERT_TAIL(&loop->posted, completion, link);
    if (loop->asleep)
        eventfd_write(loop->doorbell, 1);
    loop->asleep = false;
    pthread_mutex_unlock(&loop->mutex);
}

void loop_defer(struct loop *loop, struct completion *completion)
{
    STAILQ_INSERT_TAIL(&loop->deferred, completion, link);
}

static void run_completions(struct completion *completion)
{
    for (struct completion *next; completion; completion = next) {
        next = STAILQ_NEXT(completion, link);
        completion->run(completion);
    }
}

static void run_posted(struct loop *loop)
{
    pthread_mutex_lock(&loop->mutex);
    struct completion *first = STAILQ_FIRST(&loop->posted);
    STAILQ_INIT(&loop->posted);
    loop->asleep = false;
    pthread_mutex_unlock(&loop->mutex);
    run_completions(first);
}

static void run_deferred(struct loop *loop)
{
    struct completion *first = STAILQ_FIRST(&loop->deferred);

    STAILQ_INIT(&loop->deferred);
    run_completions(first);
}

static void poll_for(struct loop *loop, int64_t time)
{
    struct timespec timeout = {.tv_sec = time / SECOND, .tv_nsec = time % SECOND};
    struct fiber *fiber, *next;
    nfds_t count = 1;
    eventfd_t rings;

    TAILQ_FOREACH (fiber, &loop->polling, link)
        count++;

    struct pollfd *polls = loop_take(loop, count * sizeof *polls);
    struct pollfd *entry = polls;

    *entry = (struct pollfd){.fd = loop->doorbell, .events = POLLIN};
    TAILQ_FOREACH (fiber, &loop->polling, link)
        *++entry = fiber->poll;
    ppoll(polls, count, &timeout, NULL);
    entry = polls;
    if (entry->revents)
        eventfd_read(loop->doorbell, &rings);
    for (fiber = TAILQ_FIRST(&loop->polling); fiber; fiber = next) {
        next = TAILQ_NEXT(fiber, link);
        if ((++entry)->revents)
            end_wait(fiber, true);
    }
    loop_give(loop, polls, count * sizeof *polls);
}

/* Sleeps if there is nothing to do. It always polls before a deadline is taken to have passed. */
static void await_events(struct loop *loop, int64_t now, bool may_sleep)
{
    pthread_mutex_lock(&loop->mutex);
    bool idle = may_sleep && TAILQ_EMPTY(&loop->runnable) && STAILQ_EMPTY(&loop->posted) &&
                loop->earliest > now;
    loop->asleep = idle && loop->doorbell >= 0;
    pthread_mutex_unlock(&loop->mutex);

    if (loop->doorbell < 0) {
        if (idle)
            loop->host->idle(loop->host, loop->earliest);
    } else if (idle || now >= MIN(loop->next_poll, loop->earliest)) {
        poll_for(loop, idle ? MIN(loop->earliest - now, 3600 * SECOND) : 0);
        loop->next_poll = now + POLL_GAP;
    }
}

static void expire(struct loop *loop, struct fibers *fibers, int64_t now)
{
    for (struct fiber *fiber = TAILQ_FIRST(fibers), *next; fiber; fiber = next) {
        next = TAILQ_NEXT(fiber, link);
        if (fiber->deadline <= now)
            end_wait(fiber, false);
        else
            loop->earliest = MIN(loop->earliest, fiber->deadline);
    }
}

static void gather_events(struct loop *loop, bool may_sleep)
{
    int64_t now = loop_now(loop);

    await_events(loop, now, may_sleep);

    /* Completions come first: after a suspend, what has finished has not timed out. */
    run_posted(loop);
    if (now < loop->earliest)
        return;
    loop->earliest = NEVER;
    expire(loop, &loop->waiting, now);
    expire(loop, &loop->polling, now);
}

/* Runs those that are runnable now, so that two busy fibers cannot shut out events. */
static void run_fibers(struct loop *loop)
{
    const struct fiber *last = TAILQ_LAST(&loop->runnable, fibers);

    for (struct fiber *fiber = NULL; fiber != last;) {
        fiber = TAILQ_FIRST(&loop->runnable);
        TAILQ_REMOVE(&loop->runnable, fiber, link);
        loop->running = fiber;
        context_switch(loop->context, fiber->context);
        loop->running = NULL;
    }
    run_deferred(loop);
}

bool loop_step(struct loop *loop)
{
    gather_events(loop, false);

    bool runnable = !TAILQ_EMPTY(&loop->runnable);

    run_fibers(loop);
    return runnable;
}

int64_t loop_next_deadline(const struct loop *loop)
{
    return loop->earliest;
}

void loop_run(struct loop *loop, void (*main)(void *arg), void *arg)
{
    loop_spawn(loop, main, arg);
    loop->main = TAILQ_LAST(&loop->runnable, fibers);
    for (run_fibers(loop); loop->main; run_fibers(loop))
        gather_events(loop, true);
}
