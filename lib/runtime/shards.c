#include "runtime/private.h"
#include "runtime/thread.h"
#include "runtime/util.h"

#include <assert.h>
#include <sys/eventfd.h>

/* An errand on its way. It lies on its sender's stack. */
struct journey {
    struct loop *loop;
    const struct errand *errand;
    struct completion message;
    struct waiters sender;
};

static bool is_stopping(struct runner *runner)
{
    pthread_mutex_lock(&runner->mutex);

    bool stopping = runner->stopping;

    pthread_mutex_unlock(&runner->mutex);
    return stopping;
}

static void *run_shard(void *arg)
{
    struct runner *runner = arg;

    runner->context = context_of_thread();
    while (runner_turn(runner, true) || !is_stopping(runner))
        ;
    return NULL;
}

/* Returns 0 or an errno. */
static int start_thread(struct runner *runner)
{
    int failure = thread_start(&runner->thread, 0, run_shard, runner);

    runner->has_thread = !failure;
    if (!failure)
        pthread_setname_np(runner->thread, "shard");
    return failure;
}

int loop_start_shards(struct loop *loop, unsigned count)
{
    int failure = 0;

    assert(!loop->shards && count <= MAX_SHARDS);
    for (unsigned shard = 1; shard <= count; shard++) {
        loop->runners[shard] = loop->runners[shard] ?: runner_new(loop, shard);
        if (is_simulated(loop) && !loop->runners[shard]->context)
            loop->runners[shard]->context = context_of_thread();
    }
    loop->shards = count;
    for (unsigned shard = 1; shard <= count && !failure && !is_simulated(loop); shard++)
        failure = start_thread(loop->runners[shard]);
    if (failure)
        loop_stop_shards(loop);
    return failure;
}

/* The runners stay, since a hung request may yet be posted to one. */
void loop_stop_shards(struct loop *loop)
{
    assert(is_simulated(loop) || !loop->runners[0]->in_turn);
    for (unsigned shard = 1; shard <= loop->shards; shard++) {
        struct runner *runner = loop->runners[shard];

        if (!runner->has_thread)
            continue;
        pthread_mutex_lock(&runner->mutex);
        runner->stopping = true;
        eventfd_write(runner->doorbell, 1);
        pthread_mutex_unlock(&runner->mutex);
        pthread_join(runner->thread, NULL);
    }
    loop->shards = 0;
}

unsigned loop_shards(const struct loop *loop)
{
    return loop->shards;
}

unsigned loop_shard(struct loop *loop)
{
    return runner_here(loop)->shard;
}

static void come_back(struct completion *message)
{
    loop_wake(&CONTAINER_OF(message, struct journey, message)->sender);
}

static void run_errand(void *arg)
{
    struct journey *journey = arg;

    journey->errand->run(journey->errand->arg);
    journey->message = (struct completion){.run = come_back, .shared = true};
    runner_send(runner_here(journey->loop), &journey->message);
}

static void arrive(struct completion *message)
{
    struct journey *journey = CONTAINER_OF(message, struct journey, message);
    struct fiber *fiber = runner_spawn(runner_here(journey->loop), run_errand, journey);

    fiber->shared = true;
    fiber->suits = journey->errand->suits;
    fiber->subject = journey->errand->subject;
}

void loop_run_on_shard(struct loop *loop, unsigned shard, const struct errand *errand)
{
    struct journey journey = {loop, errand, {.run = arrive, .shard = shard}, {0}};

    assert(!loop_shard(loop) && shard && shard <= loop->shards);
    runner_send(loop->runners[0], &journey.message);
    loop_wait(loop, &journey.sender, NEVER);
}

void loop_share(struct loop *loop)
{
    struct fiber *fiber = runner_here(loop)->running;

    assert(!fiber->home->shard);
    fiber->shared = true;
}

static void land(struct completion *signal)
{
    struct fiber *fiber = CONTAINER_OF(signal, struct fiber, signal);

    TAILQ_INSERT_TAIL(&fiber->runner->runnable, fiber, link);
}

void fiber_move_to_main(struct fiber *fiber)
{
    fiber->signal = (struct completion){.run = land, .shared = true};
    runner_send(fiber->runner, &fiber->signal);
    fiber->runner = fiber->runner->loop->runners[0];
    fiber->shared = false;
}

void loop_exclusive(struct loop *loop)
{
    struct runner *runner = runner_here(loop);
    struct fiber *fiber = runner->running;

    assert(fiber || loop_is_exclusive(loop));
    if (fiber)
        fiber->shared = false;
    if (!fiber || runner->exclusive)
        return;
    if (runner->shard)
        fiber_move_to_main(fiber);
    else
        runner->resumes = true;
    context_switch(fiber->context, runner->context);
}

static void run_for_sender(void *arg)
{
    struct journey *journey = arg;

    loop_exclusive(journey->loop);
    journey->errand->run(journey->errand->arg);
    loop_wake(&journey->sender);
}

void loop_run_exclusively(struct loop *loop, void (*run)(void *arg), void *arg)
{
    struct journey journey = {.loop = loop, .errand = &(struct errand){.run = run, .arg = arg}};

    if (!loop_shard(loop)) {
        run_for_sender(&journey);
        return;
    }
    loop_spawn(loop, run_for_sender, &journey);
    loop_wait(loop, &journey.sender, NEVER);
}

/* A shared fiber may find the gate taken, but only by chance. */
bool loop_is_exclusive(struct loop *loop)
{
    const struct runner *runner = runner_here(loop);

    if (runner->running)
        return !runner->running->shared;
    return runner->exclusive || !runner->in_turn;
}

bool loop_owns(struct loop *loop, unsigned shard)
{
    return (shard && loop_shard(loop) == shard) || loop_is_exclusive(loop);
}

int loop_watch(struct loop *loop, struct completion *completion)
{
    struct runner *runner = runner_here(loop);

    assert(runner->shard && !runner->watch);
    runner->watch = completion;
    return runner->doorbell;
}
