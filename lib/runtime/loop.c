/* Fibers, their waits, and the clock. turns.c runs them. */
#include "runtime/private.h"
#include "runtime/util.h"

#include <assert.h>
#include <sys/random.h>
#include <time.h>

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

int64_t loop_turn_began(struct loop *loop)
{
    return runner_here(loop)->turn_began;
}

int64_t loop_grace(struct loop *loop, int64_t deadline)
{
    return loop_deadline(loop, MIN(loop_now(loop) - deadline, SECOND));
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
    struct loop *loop = must(aligned_alloc(CACHE_LINE_BYTES, sizeof *loop));

    /* Busy shards must not keep the main thread out. */
    *loop = (struct loop){.host = host, .gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP};
    loop->runners[0] = runner_new(loop, 0);
    loop->runners[0]->context = context_of_thread();
    return loop;
}

void loop_free(struct loop *loop)
{
    loop_stop_shards(loop);
    for (unsigned shard = 0; shard <= MAX_SHARDS && loop->runners[shard]; shard++)
        runner_free(loop->runners[shard]);
    pthread_rwlock_destroy(&loop->gate);
    free(loop);
}

void *loop_take(struct loop *loop, size_t bytes)
{
    return memset(recycler_take(&runner_here(loop)->recycler, bytes), 0, bytes);
}

void loop_give(struct loop *loop, void *memory, size_t bytes)
{
    recycler_give(&runner_here(loop)->recycler, memory, bytes);
}

/* A finished fiber keeps its stack for the next loop_spawn(). One that is away from home is
 * exclusive, so it may touch its home's list. */
static void fiber_main(void *arg)
{
    struct fiber *fiber = arg;

    for (;;) {
        fiber->run(fiber->arg);
        if (!fiber->runner->shard && fiber->runner->loop->main == fiber)
            fiber->runner->loop->main = NULL;
        assert(fiber->runner == fiber->home || fiber->runner->exclusive);
        TAILQ_INSERT_HEAD(&fiber->home->spare, fiber, link);
        context_switch(fiber->context, fiber->runner->context);
    }
}

struct fiber *runner_spawn(struct runner *runner, void (*run)(void *arg), void *arg)
{
    struct fiber *fiber = TAILQ_FIRST(&runner->spare);
    const struct fiber *parent = runner->running;

    if (fiber) {
        TAILQ_REMOVE(&runner->spare, fiber, link);
    } else {
        fiber = NEW(struct fiber, 1);
        fiber->home = runner;
        fiber->context = context_new(fiber_main, fiber);
    }
    fiber->runner = runner;
    fiber->run = run;
    fiber->arg = arg;
    fiber->shared = parent && parent->shared;
    fiber->suits = parent ? parent->suits : NULL;
    fiber->subject = parent ? parent->subject : NULL;
    fiber->suited_at = parent ? parent->suited_at : UINT64_MAX;
    TAILQ_INSERT_TAIL(&runner->runnable, fiber, link);
    return fiber;
}

void loop_spawn(struct loop *loop, void (*run)(void *arg), void *arg)
{
    runner_spawn(runner_here(loop), run, arg);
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
    return waiter->poll.fd < 0 ? &waiter->runner->waiting : &waiter->runner->polling;
}

static void leave_waiters(struct fiber *fiber, bool woken)
{
    if (fiber->waiters)
        *find_waiter(fiber->waiters, fiber) = fiber->next_waiter;
    fiber->woken = woken;
}

static void make_runnable(struct fiber *fiber)
{
    TAILQ_REMOVE(list_of(fiber), fiber, link);
    TAILQ_INSERT_TAIL(&fiber->runner->runnable, fiber, link);
}

void fiber_end_wait(struct fiber *fiber, bool woken)
{
    if (fiber->signalled)
        return;
    leave_waiters(fiber, woken);
    make_runnable(fiber);
}

static void take_signal(struct completion *signal)
{
    struct fiber *fiber = CONTAINER_OF(signal, struct fiber, signal);

    fiber->signalled = false;
    make_runnable(fiber);
}

/* A thread's lists are its own, so it is told. Either the waker or the sleeper is exclusive, which
 * keeps the two from touching `waiters` at once. */
static void wake_from_afar(struct runner *here, struct fiber *fiber)
{
    assert(here->exclusive || !fiber->shared);
    leave_waiters(fiber, true);
    fiber->signalled = true;
    fiber->signal =
        (struct completion){.run = take_signal, .shard = fiber->runner->shard, .shared = true};
    runner_send(here, &fiber->signal);
}

bool loop_wait_fd(struct loop *loop, int fd, short events, struct waiters *waiters,
                  int64_t deadline)
{
    struct runner *runner = runner_here(loop);
    struct fiber *fiber = runner->running;

    assert(fiber && (fd < 0 || !runner->shard));
    fiber->poll = (struct pollfd){.fd = fd, .events = events};
    fiber->deadline = deadline;
    fiber->waiters = waiters;
    fiber->next_waiter = NULL;
    if (waiters)
        *find_waiter(waiters, NULL) = fiber;
    TAILQ_INSERT_TAIL(list_of(fiber), fiber, link);
    runner->earliest = MIN(runner->earliest, deadline);
    context_switch(fiber->context, runner->context);
    return fiber->woken;
}

bool loop_wait(struct loop *loop, struct waiters *waiters, int64_t deadline)
{
    return loop_wait_fd(loop, -1, 0, waiters, deadline);
}

void loop_yield(struct loop *loop)
{
    struct runner *runner = runner_here(loop);
    struct fiber *fiber = runner->running;

    TAILQ_INSERT_TAIL(&runner->runnable, fiber, link);
    context_switch(fiber->context, runner->context);
}

void loop_wake(struct waiters *waiters)
{
    for (struct fiber *fiber; (fiber = waiters->first);) {
        struct runner *here = runner_here(fiber->runner->loop);

        if (here == fiber->runner)
            fiber_end_wait(fiber, true);
        else
            wake_from_afar(here, fiber);
    }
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
