#include "engine/attempt.h"

#include "engine/check.h"

#include <assert.h>
#include <errno.h>

/* A device gets a copy of the caller's work, with sums of its own, which can outlive the call. */
struct attempt {
    struct work work;
    struct compute *compute;
    struct instance *instance;
    struct waiters waiters;
    bool finished, abandoned;
};

static void attempt_free(struct attempt *attempt)
{
    free(attempt->work.sums);
    free(attempt);
}

static void for_each_column(const struct attempt *attempt,
                            void (*call)(struct pool *pool, const void *buffer, size_t bytes))
{
    const struct work *work = &attempt->work;

    for (unsigned i = 0; i < work->inputs; i++)
        call(attempt->compute->pool, work->input[i], work_column_bytes(work));
    for (unsigned o = 0; o < work->outputs && !work->sums_only; o++)
        call(attempt->compute->pool, work->output[o], work_column_bytes(work));
}

static void attempt_done(struct completion *completion)
{
    struct attempt *attempt = CONTAINER_OF(completion, struct attempt, work.done);

    if (attempt->abandoned) {
        for_each_column(attempt, pool_release);
        attempt->instance->hung--;
        attempt_free(attempt);
        return;
    }
    attempt->finished = true;
    loop_wake(&attempt->waiters);
}

static struct attempt *attempt_start(struct compute *compute, struct instance *instance,
                                     const struct work *work)
{
    struct attempt *attempt = NEW(struct attempt, 1);

    attempt->compute = compute;
    attempt->instance = instance;
    work_copy(&attempt->work, work);
    attempt->work.sums = NEW(uint64_t, work_columns(work) * work->rows);
    attempt->work.timed = work->timed;
    attempt->work.done.run = attempt_done;
    instance->engine->submit(instance->engine, &attempt->work);
    return attempt;
}

/* An attempt that is late frees itself, if it ever completes. */
static int attempt_end(struct attempt *attempt, struct work *work, int64_t deadline)
{
    struct loop *loop = attempt->compute->loop;

    if (!attempt->finished)
        loop_wait(loop, &attempt->waiters, deadline);
    if (!attempt->finished)
        loop_wait(loop, &attempt->waiters, loop_grace(loop, deadline));
    if (!attempt->finished) {
        attempt->abandoned = true;
        attempt->instance->hung++;
        for_each_column(attempt, pool_hold);
        return -ETIMEDOUT;
    }
    memcpy(work->sums, attempt->work.sums, work_columns(work) * work->rows * sizeof *work->sums);
    memcpy(work->times, attempt->work.times, sizeof work->times);
    work->result = attempt->work.result;
    attempt_free(attempt);
    return work->result;
}

int attempt_all(struct compute *compute, struct instance *instance, struct work **works,
                unsigned count)
{
    int64_t deadline = loop_deadline(compute->loop, compute->options.timeout);
    struct attempt *attempts[CHECK_PARTS];
    int worst = 0;

    assert(count <= COUNT_OF(attempts));
    for (unsigned i = 0; i < count; i++)
        attempts[i] = attempt_start(compute, instance, works[i]);
    for (unsigned i = 0; i < count; i++) {
        int result = attempt_end(attempts[i], works[i], deadline);

        if (!worst || result == -ETIMEDOUT)
            worst = result;
    }
    return worst;
}
