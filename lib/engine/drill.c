#include "engine/drill.h"

#include "base/util.h"
#include "engine/check.h"

#include <time.h>

/* One slot's worth of batches. */
struct runner {
    struct run *run;
    struct slot slot;
    struct work work;
};

struct run {
    struct drill *drill;
    struct runner *runners;
    int64_t deadline;
    unsigned running;
    struct waiters waiters;
    uint64_t batches, bytes;
    const char *failure;
};

static int64_t cpu_time(void)
{
    struct timespec time;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static bool take_slot(struct runner *runner)
{
    struct drill *drill = runner->run->drill;
    struct work *work = &runner->work;

    if (slot_take(drill->compute, drill->k + drill->m, drill->block_size, UINT32_MAX,
                  &runner->slot) < 0)
        return false;
    *work = (struct work){
        .inputs = drill->k,
        .sources = drill->k,
        .outputs = drill->m,
        .rows = runner->slot.rows,
        .block_size = drill->block_size,
    };
    work->sums = NEW(uint64_t, work_columns(work) * work->rows);
    matrix_encode(drill->k, drill->m, work->matrix);
    work_lay_out(work, runner->slot.memory);
    drill->rows = work->rows;
    return true;
}

static void run_batches(void *arg)
{
    struct runner *runner = arg;
    struct run *run = runner->run;

    do {
        /* No two batches are alike, so an earlier one's outputs cannot pass for this one's. */
        run->batches++;
        memcpy(runner->slot.memory, &run->batches, sizeof run->batches);
        if (compute_run(run->drill->compute, &runner->slot, &runner->work) < 0)
            run->failure = "the device hung";
        run->bytes += work_input_bytes(&runner->work);
    } while (!run->failure && loop_now(run->drill->loop) < run->deadline);
    run->running--;
    loop_wake(&run->waiters);
}

static void run_for(struct run *run, int64_t duration)
{
    struct drill *drill = run->drill;
    int64_t start = loop_now(drill->loop), cpu_start = cpu_time();

    run->bytes = 0;
    run->deadline = start + duration;
    for (; run->running < drill->depth; run->running++)
        loop_spawn(drill->loop, run_batches, &run->runners[run->running]);
    while (run->running)
        loop_wait(drill->loop, &run->waiters, NEVER);

    double elapsed = (double)(loop_now(drill->loop) - start);

    drill->rate = (double)run->bytes * SECOND / elapsed;
    drill->cores = (double)(cpu_time() - cpu_start) / elapsed;
}

static void drill_main(void *arg)
{
    struct run *run = arg;
    struct drill *drill = run->drill;
    unsigned taken = 0;

    for (; taken < drill->depth && !run->failure; taken++) {
        run->runners[taken].run = run;
        if (!take_slot(&run->runners[taken]))
            run->failure = "a row does not fit in the memory setting";
    }
    /* The first batches pay for allocations on the device, and are checked in full. */
    if (!run->failure)
        run_for(run, drill->duration / 8);
    if (!run->failure)
        run_for(run, drill->duration);
    for (struct runner *runner = run->runners; runner < run->runners + taken; runner++) {
        if (!run->failure && !check_here(&runner->work, true, 0))
            run->failure = "the outputs are wrong";
        if (runner->slot.memory)
            slot_give(drill->compute, &runner->slot);
        free(runner->work.sums);
    }
}

int drill_run(struct drill *drill, struct error *error)
{
    struct run run = {.drill = drill, .runners = NEW(struct runner, drill->depth)};

    loop_run(drill->loop, drill_main, &run);
    free(run.runners);
    return run.failure ? error_fail(error, "bench %u+%u: %s", drill->k, drill->m, run.failure) : 0;
}
