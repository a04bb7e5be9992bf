/* The inside of a loop, for loop.c, turns.c and shards.c. */
#pragma once

#include "runtime/context.h"
#include "runtime/recycler.h"
#include "runtime/shards.h"

#include <poll.h>
#include <pthread.h>

TAILQ_HEAD(fibers, fiber);
STAILQ_HEAD(completions, completion);

struct fiber {
    struct runner *runner, *home; /* where it runs now, and where its stack goes back to */
    struct context *context;
    void (*run)(void *arg);
    void *arg;
    TAILQ_ENTRY(fiber) link; /* in one of its runner's lists, unless it is running or moving */

    bool shared; /* not exclusive */
    bool (*suits)(const void *subject);
    const void *subject;
    uint64_t suited_at; /* the loop's `exclusive_turns` when that last said yes */

    /* What it waits for, and how that ended. */
    struct waiters *waiters;
    struct fiber *next_waiter;
    int64_t deadline;
    struct pollfd poll;
    bool woken;
    bool signalled; /* another thread has ended its wait, and `signal` is on its way */
    struct completion signal;
};

/* One thread's part of a loop. */
struct runner {
    struct loop *loop;
    unsigned shard;
    pthread_t thread;
    bool has_thread;
    struct context *context;
    struct fiber *running;
    struct fibers runnable, waiting, polling, spare; /* those with a descriptor are `polling` */
    struct completions deferred;
    struct completions outbox[1 + MAX_SHARDS]; /* posted when the turn ends */
    struct completion *watch;
    bool in_turn;
    bool exclusive;   /* it holds the gate alone */
    bool resumes;     /* `running` has only stepped aside, for the gate to be taken */
    int64_t earliest; /* no deadline comes before it */
    int64_t next_poll, turn_began;
    struct recycler recycler;

    /* Guards the rest, and orders `doorbell` before loop_free(). */
    _Alignas(CACHE_LINE_BYTES) pthread_mutex_t mutex;
    struct completions posted;
    bool asleep, stopping;
    uint16_t to_wake; /* a bit for each shard that it is to wake, from shard 1 */
    int doorbell;
};

struct loop {
    struct loop_host *host;
    struct runner *runners[1 + MAX_SHARDS];
    unsigned shards;
    struct fiber *main;
    uint64_t exclusive_turns;
    /* A shard holds it for reading during its turn. */
    _Alignas(CACHE_LINE_BYTES) pthread_rwlock_t gate;
};

static inline bool is_simulated(const struct loop *loop)
{
    return loop->host && loop->host->idle;
}

struct runner *runner_new(struct loop *loop, unsigned shard);
void runner_free(struct runner *runner);
/* The calling thread's. It may differ after a wait. */
struct runner *runner_here(struct loop *loop);
struct fiber *runner_spawn(struct runner *runner, void (*run)(void *arg), void *arg);
/* Posts it when this turn ends, so that one waking serves many. */
void runner_send(struct runner *runner, struct completion *completion);
/* Sleeps if it may and there is nothing to do, and then takes a turn. Returns whether it did work.
 */
bool runner_turn(struct runner *runner, bool may_sleep);

/* Of a fiber that waits on the calling thread. */
void fiber_end_wait(struct fiber *fiber, bool woken);
/* Sends a shard's fiber, which is in no list, to the main thread. */
void fiber_move_to_main(struct fiber *fiber);
