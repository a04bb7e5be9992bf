/*
 * The loop: one thread that runs fibers. All arrays, jobs and control clients are fibers, so their
 * state needs no locks, and changes only where a fiber waits. A fiber never blocks the thread: it
 * hands slow calls to a worker, which posts a completion.
 *
 * Only the loop's thread may call anything here, except loop_post(). Functions that say "waits",
 * here and in the layers above, may be called only from a fiber. shards.h adds threads, and says
 * how the same rules hold with them.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

#define MILLISECOND ((int64_t)1000000)
#define SECOND (1000 * MILLISECOND)
#define NEVER INT64_MAX
/* A timeout that never comes, and that can still be added to the time. */
#define UNTIMED (NEVER / 2)

struct loop;
struct fiber;

/* The clock and randomness, passed in so that a test can replace them and replay a seed. */
struct loop_host {
    int64_t (*now)(struct loop_host *host);  /* monotonic nanoseconds */
    int64_t (*wall)(struct loop_host *host); /* nanoseconds since 1970 */
    uint64_t (*random)(struct loop_host *host);
    /* Nothing can run: post one completion, or move the clock on, at most to `deadline`. NULL makes
     * the loop sleep in poll() instead. */
    void (*idle)(struct loop_host *host, int64_t deadline);
};

/* A NULL host is the real clock and the kernel's randomness. */
struct loop *loop_new(struct loop_host *host);
/* No fiber may be left, and no worker that could still post. */
void loop_free(struct loop *loop);
/* Runs `main` as a fiber, and returns when it does. Other fibers go on in the next call. */
void loop_run(struct loop *loop, void (*main)(void *arg), void *arg);

/* The new fiber starts once the caller waits. Its stack is 256 KiB. */
void loop_spawn(struct loop *loop, void (*run)(void *arg), void *arg);

/* Zeroed heap memory for one request. The loop keeps what is given back, with the same `bytes`, for
 * the next. */
void *loop_take(struct loop *loop, size_t bytes);
void loop_give(struct loop *loop, void *memory, size_t bytes);

/* The real clock, which is a loop's unless it was given another. Any thread. */
int64_t monotonic_now(void);
int64_t loop_now(struct loop *loop);
/* Cheaper, and right to within one turn of the runnable fibers. */
int64_t loop_turn_began(struct loop *loop);
int64_t loop_wall(struct loop *loop);
/* For how long the machine has been suspended in all, which loop_now() leaves out. */
int64_t loop_suspended(struct loop *loop);
uint64_t loop_random(struct loop *loop);
/* That long from now, or NEVER if the sum would overflow. */
int64_t loop_deadline(struct loop *loop, int64_t timeout);
/* How long to go on waiting for another thread, once a deadline has passed. If it passed long ago,
 * the whole process may have stood still, and that thread has had no time to report. */
int64_t loop_grace(struct loop *loop, int64_t deadline);

/* A worker's finished operation. `run` is called on the loop's thread, and must not wait. */
struct completion {
    void (*run)(struct completion *completion);
    STAILQ_ENTRY(completion) link;
    uint8_t shard; /* on whose thread it runs instead, or 0 */
    bool shared;   /* on the main thread it need not be exclusive */
};

/* Any thread. The worker must not touch the operation afterwards. */
void loop_post(struct loop *loop, struct completion *completion);

/* Runs it once the runnable fibers have had their turn, so that what they asked of a worker can be
 * handed over in one go. It must not defer another. */
void loop_defer(struct loop *loop, struct completion *completion);

/* Fibers that wait for something to change. All zeros is an empty one. */
struct waiters {
    struct fiber *first;
};

/* Waits for a wake (true) or the deadline (false). With NULL `waiters` it only sleeps. A wake
 * between the deadline and the fiber's turn is missed, so look at the condition either way. */
bool loop_wait(struct loop *loop, struct waiters *waiters, int64_t deadline);
/* Lets the fibers that are runnable now go first. */
void loop_yield(struct loop *loop);
/* Makes every waiter runnable, oldest first. Each checks its own condition again. */
void loop_wake(struct waiters *waiters);
/* As loop_wait(), and also woken when `fd` has one of the poll() `events`, or an error. */
bool loop_wait_fd(struct loop *loop, int fd, short events, struct waiters *waiters,
                  int64_t deadline);

/* Mutual exclusion across waits. All zeros is unlocked. */
struct lock {
    bool held;
    struct waiters waiters;
};

void lock_take(struct loop *loop, struct lock *lock);
void lock_give(struct lock *lock);

/* Calls `run(arg, i)` for each i below `count`, each in its own fiber, and waits for them all. */
void parallel(struct loop *loop, unsigned count, void (*run)(void *arg, unsigned index), void *arg);
