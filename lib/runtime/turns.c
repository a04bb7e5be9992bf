/* A thread's turn: take in what has happened, run the fibers, and pass on what they have sent. */
#include "runtime/private.h"
#include "runtime/util.h"

#include <assert.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* A busy loop looks at its descriptors only this often, since each look is a system call. */
#define POLL_GAP (MILLISECOND / 4)

static_assert(MAX_SHARDS <= 16, "`to_wake` has a bit for each");

static _Thread_local struct runner *current;

/* Not inlined, or a caller could keep the address of `current` across a move to another thread. */
__attribute__((noinline)) struct runner *runner_here(struct loop *loop)
{
    return current && current->loop == loop ? current : loop->runners[0];
}

struct runner *runner_new(struct loop *loop, unsigned shard)
{
    struct runner *runner = must(aligned_alloc(CACHE_LINE_BYTES, sizeof *runner));

    *runner = (struct runner){
        .loop = loop, .shard = shard, .mutex = PTHREAD_MUTEX_INITIALIZER, .doorbell = -1};
    TAILQ_INIT(&runner->runnable);
    TAILQ_INIT(&runner->waiting);
    TAILQ_INIT(&runner->polling);
    TAILQ_INIT(&runner->spare);
    STAILQ_INIT(&runner->deferred);
    STAILQ_INIT(&runner->posted);
    for (unsigned i = 0; i <= MAX_SHARDS; i++)
        STAILQ_INIT(&runner->outbox[i]);
    if (!is_simulated(loop) && (runner->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        abort();
    return runner;
}

void runner_free(struct runner *runner)
{
    assert(TAILQ_EMPTY(&runner->runnable) && TAILQ_EMPTY(&runner->waiting) &&
           TAILQ_EMPTY(&runner->polling));
    for (struct fiber *fiber = TAILQ_FIRST(&runner->spare), *next; fiber; fiber = next) {
        next = TAILQ_NEXT(fiber, link);
        context_free(fiber->context);
        free(fiber);
    }
    if (runner->doorbell >= 0)
        close(runner->doorbell);
    pthread_mutex_destroy(&runner->mutex);
    if (runner->context)
        context_free(runner->context);
    recycler_empty(&runner->recycler);
    free(runner);
}

/* With its mutex held. Returns whether it must be woken. */
static bool deliver(struct runner *to, struct completions *completions)
{
    bool asleep = to->asleep;

    STAILQ_CONCAT(&to->posted, completions);
    to->asleep = false;
    return asleep;
}

static void post_all(struct runner *to, struct completions *completions)
{
    pthread_mutex_lock(&to->mutex);
    if (deliver(to, completions))
        eventfd_write(to->doorbell, 1);
    pthread_mutex_unlock(&to->mutex);
}

/* Waking a thread costs as much as passing on several requests. So only the first that is asleep is
 * woken, and it wakes the others. Its mutex is held until it has their list, so that it reads the
 * list before it does anything that could keep it. */
static void send_outbox(struct runner *runner)
{
    struct runner *relay = NULL;

    for (unsigned i = 0; i <= runner->loop->shards; i++) {
        struct runner *to = runner->loop->runners[i];

        if (STAILQ_EMPTY(&runner->outbox[i]))
            continue;
        pthread_mutex_lock(&to->mutex);

        bool asleep = deliver(to, &runner->outbox[i]);

        if (asleep && relay)
            relay->to_wake |= 1U << (i - 1);
        if (asleep && !relay)
            relay = to;
        else
            pthread_mutex_unlock(&to->mutex);
    }
    if (!relay)
        return;
    eventfd_write(relay->doorbell, 1);
    pthread_mutex_unlock(&relay->mutex);
}

static void wake_others(struct runner *runner)
{
    pthread_mutex_lock(&runner->mutex);
    unsigned others = runner->to_wake;
    runner->to_wake = 0;
    runner->asleep = false;
    pthread_mutex_unlock(&runner->mutex);
    for (; others; others &= others - 1)
        eventfd_write(runner->loop->runners[1 + __builtin_ctz(others)]->doorbell, 1);
}

void loop_post(struct loop *loop, struct completion *completion)
{
    struct completions one = STAILQ_HEAD_INITIALIZER(one);

    STAILQ_INSERT_TAIL(&one, completion, link);
    post_all(loop->runners[completion->shard], &one);
}

void runner_send(struct runner *runner, struct completion *completion)
{
    STAILQ_INSERT_TAIL(&runner->outbox[completion->shard], completion, link);
}

void loop_defer(struct loop *loop, struct completion *completion)
{
    STAILQ_INSERT_TAIL(&runner_here(loop)->deferred, completion, link);
}

/* The main thread takes the gate only when it needs it, and keeps it until its turn ends. */
static void prepare_for(struct runner *runner, bool shared)
{
    if (shared || runner->shard || runner->exclusive)
        return;
    pthread_rwlock_wrlock(&runner->loop->gate);
    runner->exclusive = true;
    runner->loop->exclusive_turns++;
}

static void run_completions(struct runner *runner, struct completion *completion)
{
    for (struct completion *next; completion; completion = next) {
        next = STAILQ_NEXT(completion, link);
        prepare_for(runner, completion->shared);
        completion->run(completion);
    }
}

static bool run_posted(struct runner *runner)
{
    pthread_mutex_lock(&runner->mutex);
    struct completion *first = STAILQ_FIRST(&runner->posted);
    STAILQ_INIT(&runner->posted);
    pthread_mutex_unlock(&runner->mutex);
    run_completions(runner, first);
    return first;
}

static void end_own_wait(struct runner *runner, struct fiber *fiber, bool woken)
{
    prepare_for(runner, fiber->shared);
    fiber_end_wait(fiber, woken);
}

static void poll_for(struct runner *runner, int64_t time)
{
    struct timespec timeout = {.tv_sec = time / SECOND, .tv_nsec = time % SECOND};
    struct fiber *fiber, *next;
    nfds_t count = 1;
    eventfd_t rings;

    TAILQ_FOREACH (fiber, &runner->polling, link)
        count++;

    struct pollfd *polls = recycler_take(&runner->recycler, count * sizeof *polls);
    struct pollfd *entry = polls;

    *entry = (struct pollfd){.fd = runner->doorbell, .events = POLLIN};
    TAILQ_FOREACH (fiber, &runner->polling, link)
        *++entry = fiber->poll;
    ppoll(polls, count, &timeout, NULL);
    entry = polls;
    if (entry->revents)
        eventfd_read(runner->doorbell, &rings);
    for (fiber = TAILQ_FIRST(&runner->polling); fiber; fiber = next) {
        next = TAILQ_NEXT(fiber, link);
        if ((++entry)->revents)
            end_own_wait(runner, fiber, true);
    }
    recycler_give(&runner->recycler, polls, count * sizeof *polls);
}

/* Sleeps if there is nothing to do. It always polls before a deadline is taken to have passed. */
static void await_events(struct runner *runner, int64_t now, bool may_sleep)
{
    pthread_mutex_lock(&runner->mutex);
    bool idle = may_sleep && TAILQ_EMPTY(&runner->runnable) && STAILQ_EMPTY(&runner->posted) &&
                runner->earliest > now && !runner->stopping;
    runner->asleep = idle;
    pthread_mutex_unlock(&runner->mutex);

    if (idle ||
        (!TAILQ_EMPTY(&runner->polling) && now >= MIN(runner->next_poll, runner->earliest))) {
        poll_for(runner, idle ? MIN(runner->earliest - now, 3600 * SECOND) : 0);
        runner->next_poll = now + POLL_GAP;
    }
    if (idle)
        wake_others(runner);
}

static void expire(struct runner *runner, struct fibers *fibers, int64_t now)
{
    for (struct fiber *fiber = TAILQ_FIRST(fibers), *next; fiber; fiber = next) {
        next = TAILQ_NEXT(fiber, link);
        if (fiber->deadline <= now)
            end_own_wait(runner, fiber, false);
        else
            runner->earliest = MIN(runner->earliest, fiber->deadline);
    }
}

static bool still_suits(const struct loop *loop, struct fiber *fiber)
{
    if (fiber->suited_at != loop->exclusive_turns && !fiber->suits(fiber->subject))
        return false;
    fiber->suited_at = loop->exclusive_turns;
    return true;
}

static void run_fiber(struct runner *runner, struct fiber *fiber)
{
    if (runner->shard && !still_suits(runner->loop, fiber)) {
        fiber_move_to_main(fiber);
        return;
    }
    runner->running = fiber;
    do {
        runner->resumes = false;
        prepare_for(runner, fiber->shared);
        context_switch(runner->context, fiber->context);
    } while (runner->resumes);
    runner->running = NULL;
}

/* Runs those that are runnable now, so that two busy fibers cannot shut out events. */
static bool run_fibers(struct runner *runner)
{
    const struct fiber *last = TAILQ_LAST(&runner->runnable, fibers);

    for (struct fiber *fiber = NULL; fiber != last;) {
        fiber = TAILQ_FIRST(&runner->runnable);
        TAILQ_REMOVE(&runner->runnable, fiber, link);
        run_fiber(runner, fiber);
    }

    struct completion *first = STAILQ_FIRST(&runner->deferred);

    STAILQ_INIT(&runner->deferred);
    run_completions(runner, first);
    return last;
}

bool runner_turn(struct runner *runner, bool may_sleep)
{
    struct loop *loop = runner->loop;
    struct runner *outer = current;
    int64_t now = loop_now(loop);

    current = runner;
    runner->in_turn = true;
    if (!is_simulated(loop))
        await_events(runner, now, may_sleep);
    if (runner->shard)
        pthread_rwlock_rdlock(&loop->gate);
    runner->turn_began = loop_now(loop);

    /* Completions come first: what has finished has not timed out, however late this turn is. */
    if (runner->watch)
        runner->watch->run(runner->watch);

    bool worked = run_posted(runner);

    if (now >= runner->earliest) {
        runner->earliest = NEVER;
        expire(runner, &runner->waiting, now);
        expire(runner, &runner->polling, now);
    }
    /* The gate is slow to get, so what has come meanwhile shares it. */
    if (runner->exclusive && loop->shards)
        run_posted(runner);
    worked |= run_fibers(runner);
    if (runner->shard || runner->exclusive)
        pthread_rwlock_unlock(&loop->gate);
    runner->exclusive = runner->in_turn = false;
    send_outbox(runner);
    current = outer;
    return worked;
}

static bool has_work(const struct runner *runner, int64_t now)
{
    return !TAILQ_EMPTY(&runner->runnable) || !STAILQ_EMPTY(&runner->posted) ||
           runner->earliest <= now;
}

/* Gives the turn to any one of those that have work, so that a shard may also lag far behind. */
static void simulate_turn(struct loop *loop)
{
    struct runner *ready[1 + MAX_SHARDS];
    int64_t now = loop_now(loop), earliest = NEVER;
    unsigned count = 0;

    for (unsigned i = 0; i <= loop->shards; i++) {
        earliest = MIN(earliest, loop->runners[i]->earliest);
        if (has_work(loop->runners[i], now))
            ready[count++] = loop->runners[i];
    }
    if (count)
        runner_turn(ready[count > 1 ? loop_random(loop) % count : 0], false);
    else
        loop->host->idle(loop->host, earliest);
}

void loop_run(struct loop *loop, void (*main)(void *arg), void *arg)
{
    loop->main = runner_spawn(loop->runners[0], main, arg);
    while (loop->main)
        if (is_simulated(loop))
            simulate_turn(loop);
        else
            runner_turn(loop->runners[0], true);
}
