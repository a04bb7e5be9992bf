/* Uses no threads, clock or randomness but the loop's and the engines', so a seed replays it. */
#include "engine/instance.h"

#include "engine/attempt.h"
#include "engine/check.h"
#include "runtime/log.h"
#include "runtime/util.h"

#include <assert.h>
#include <errno.h>
#include <stdio.h>

#define MAX_OFFERS 16
#define OFFER_TRIAL_ONE_IN 128  /* of the time may be lost to a device that seems too slow */
#define BRIEF_BYTES (256 * KIB) /* a check this small costs less than waking a worker for it */
#define INLINE_BYTES (64 * KIB) /* likewise a work, of which there can be many more */

/* A work on the CPU, whose caller always waits for it. */
struct cpu_task {
    struct work work;
    struct waiters waiters;
    bool finished;
};

struct compute *compute_new(struct loop *loop, struct pool *pool,
                            const struct compute_options *options, struct engine **engines,
                            unsigned count)
{
    struct compute *compute = NEW(struct compute, 1);

    assert(count >= 1 && count <= COUNT_OF(compute->instances));
    *compute = (struct compute){.loop = loop, .pool = pool, .options = *options, .count = count};
    for (unsigned i = 0; i < count; i++) {
        compute->instances[i].engine = engines[i];
        compute->instances[i].arena =
            pool_add_arena(pool, engines[i]->memory, engines[i]->memory_bytes);
    }
    return compute;
}

bool compute_free(struct compute *compute)
{
    bool quiet = true;

    for (unsigned i = 0; i < compute->count; i++) {
        struct instance *instance = &compute->instances[i];

        if (instance->hung)
            quiet = false;
        else
            instance->engine->free(instance->engine);
    }
    if (quiet)
        free(compute);
    return quiet;
}

bool compute_is_compiling(const struct compute *compute)
{
    for (const struct instance *instance = compute->instances;
         instance < compute->instances + compute->count; instance++)
        if (instance->engine->is_compiling && instance->engine->is_compiling(instance->engine))
            return true;
    return false;
}

static void drop(struct compute *compute, struct instance *instance, const char *cause)
{
    instance->errors++;
    if (instance->dropped)
        return;
    instance->dropped = true;
    snprintf(instance->cause, sizeof instance->cause, "%s", cause);
    log_line(LOG_ERR, "engine %s is dropped: %s; the work goes on without it",
             instance->engine->name, cause);
    if (compute->options.dropped)
        compute->options.dropped(compute->options.arg, instance->engine->name, cause);
}

static void blacklist(struct compute *compute, struct instance *instance, const char *cause)
{
    instance->caught = true;
    drop(compute, instance, cause);
}

void compute_blacklist(struct compute *compute, const struct slot *slot, const char *cause)
{
    if (!slot || !slot_on_cpu(slot))
        blacklist(compute, &compute->instances[slot ? slot->engine : CPU + 1], cause);
}

bool slot_on_cpu(const struct slot *slot)
{
    return slot->engine == CPU || slot->taken_over;
}

unsigned compute_caught(const struct compute *compute)
{
    unsigned caught = 0;

    for (unsigned i = 0; i < compute->count; i++)
        caught += compute->instances[i].caught;
    return caught;
}

static void cpu_task_done(struct completion *completion)
{
    struct cpu_task *cpu_task = CONTAINER_OF(completion, struct cpu_task, work.done);

    cpu_task->finished = true;
    loop_wake(&cpu_task->waiters);
}

static void cpu_task_start(struct compute *compute, struct cpu_task *cpu_task,
                           const struct work *work)
{
    struct engine *cpu = compute->instances[CPU].engine;

    work_copy(&cpu_task->work, work);
    cpu_task->waiters = (struct waiters){0};
    cpu_task->finished = false;
    cpu_task->work.done = (struct completion){.run = cpu_task_done};
    cpu->submit(cpu, &cpu_task->work);
}

static void cpu_task_wait(struct compute *compute, struct cpu_task *cpu_task)
{
    while (!cpu_task->finished)
        loop_wait(compute->loop, &cpu_task->waiters, NEVER);
}

static void count_work(struct compute *compute, struct instance *instance, const struct work *work,
                       int64_t began)
{
    instance->bytes += work_input_bytes(work);
    histogram_add(&instance->latency, loop_now(compute->loop) - began);
}

static void run_on_workers(struct compute *compute, struct work *work)
{
    int64_t began = loop_now(compute->loop);
    struct cpu_task cpu_task;

    cpu_task_start(compute, &cpu_task, work);
    cpu_task_wait(compute, &cpu_task);
    count_work(compute, &compute->instances[CPU], work, began);
    work->result = 0;
}

/* What is done on the spot takes little longer than reading the clock, so it is not timed. A
 * shard is a core of its own, and does all its work on the spot. */
void compute_run_on_cpu(struct compute *compute, struct work *work)
{
    if (work_input_bytes(work) > INLINE_BYTES && !loop_shard(compute->loop)) {
        run_on_workers(compute, work);
        return;
    }
    cpu_work(work);
    compute->instances[CPU].bytes += work_input_bytes(work);
}

static bool cpu_agrees(struct compute *compute, struct instance *instance, const struct work *done)
{
    bool all = compute->options.verify_all || !instance->proven;
    struct cpu_task cpu_tasks[CHECK_PARTS];
    struct check check;

    check_plan(&check, done, all ? CHECK_ALL : CHECK_SAMPLE, loop_random(compute->loop));
    for (unsigned p = 0; p < check.count; p++) {
        struct work *part = &check.parts[p].work;

        cpu_tasks[p].finished = work_input_bytes(part) <= BRIEF_BYTES;
        if (cpu_tasks[p].finished)
            cpu_work(part);
        else
            cpu_task_start(compute, &cpu_tasks[p], part);
        instance->checked_bytes += work_input_bytes(part);
    }
    for (unsigned p = 0; p < check.count; p++)
        cpu_task_wait(compute, &cpu_tasks[p]);
    if (!check_finish(&check))
        return false;
    instance->proven = true;
    return true;
}

static bool lies_in(const struct work *work, const uint8_t *memory, size_t bytes)
{
    for (size_t c = 0; c < (work->sums_only ? work->inputs : work_columns(work)); c++) {
        const uint8_t *column = c < work->inputs ? work->input[c] : work->output[c - work->inputs];

        if ((uintptr_t)column - (uintptr_t)memory >= bytes)
            return false;
    }
    return true;
}

static void record(const struct slot *slot, const struct instance *instance, enum track track,
                   struct interval time)
{
    if (slot && time.end)
        trace_add(slot->trace, (struct trace_span){instance->engine, track, slot->batch, time});
}

/* Has the instance's device do `works`, and drops it unless it says that all went well. */
static int run_on_device(struct compute *compute, struct instance *instance, struct work **works,
                         unsigned count)
{
    int result = attempt_all(compute, instance, works, count);
    char cause[sizeof instance->cause];

    if (result == -ETIMEDOUT) {
        drop(compute, instance, "it hung, and did not finish a batch within io_timeout");
    } else if (result == -EILSEQ) {
        blacklist(compute, instance, MISCALCULATED_FOR_CPU);
    } else if (result) {
        snprintf(cause, sizeof cause, "it failed a batch (%s)", strerror(-result));
        drop(compute, instance, cause);
    }
    return result;
}

static int audit(struct compute *compute, struct instance *instance, const struct work *done)
{
    struct work *parts[CHECK_PARTS];
    struct check check;

    check_plan(&check, done, CHECK_AUDIT, 0);
    for (unsigned p = 0; p < check.count; p++) {
        parts[p] = &check.parts[p].work;
        parts[p]->patience = done->patience;
    }

    int result = run_on_device(compute, instance, parts, check.count);

    if (!check_finish(&check) && !result)
        blacklist(compute, instance, MISCALCULATED_IN_AUDIT);
    return result;
}

/* A work and its audit. `slot` may be NULL. */
struct run {
    struct instance *instance;
    const struct slot *slot;
    struct work *work;
    int64_t began, computed;
    bool hung;
};

static void run_and_audit(struct compute *compute, struct run *run)
{
    struct work *work = run->work;

    work->timed = run->slot && run->slot->trace;

    int result = run_on_device(compute, run->instance, &work, 1);

    run->computed = loop_now(compute->loop);
    for (int stage = 0; !result && work->timed && stage < STAGES; stage++)
        record(run->slot, run->instance, (enum track)stage, work->times[stage]);
    if (!run->instance->dropped)
        result = audit(compute, run->instance, work);
    run->hung = result == -ETIMEDOUT;
}

/* Keeps the device's results if the CPU agrees, or else has the CPU do the work. Nothing more is
 * taken from a device once it is dropped, whichever work that was for. */
static int accept_or_redo(struct compute *compute, const struct run *run)
{
    struct instance *instance = run->instance;

    if (run->hung)
        return -EAGAIN;
    if (!instance->dropped && !cpu_agrees(compute, instance, run->work))
        blacklist(compute, instance, MISCALCULATED_FOR_CPU);
    instance->check_time += loop_now(compute->loop) - run->computed;
    record(run->slot, instance, TRACK_CHECK,
           (struct interval){run->computed, loop_now(compute->loop)});
    run->work->by_device = !instance->dropped;
    if (instance->dropped)
        run_on_workers(compute, run->work);
    else
        count_work(compute, instance, run->work, run->began);
    return 0;
}

int compute_run(struct compute *compute, struct slot *slot, struct work *work)
{
    size_t bytes = work_input_bytes(work);
    struct run run = {.slot = slot, .work = work, .began = loop_now(compute->loop)};

    run.instance = schedule_begin(compute, slot, bytes);
    if (slot->taken_over)
        run_on_workers(compute, work);
    else
        run_and_audit(compute, &run);
    schedule_end(compute, slot, run.instance, bytes);
    if (!slot->taken_over)
        return accept_or_redo(compute, &run);
    record(slot, run.instance, TRACK_COMPUTE,
           (struct interval){run.began, loop_now(compute->loop)});
    return 0;
}

uint8_t *compute_live_memory(const struct compute *compute)
{
    return compute->count > 1 ? compute->instances[CPU + 1].engine->live_memory : NULL;
}

/* An offer waits for those ahead of it. Its own way there and back takes about as long as four. */
static double offer_turns(const struct instance *instance, const struct work *work)
{
    return (double)(instance->offers + 4) * (double)work_input_bytes(work);
}

/* One that is passed over would seem slow for ever, so it gets a trial now and then. */
static bool is_quick_enough(const struct compute *compute, const struct instance *instance,
                            const struct work *work)
{
    double time = instance->offer_time * offer_turns(instance, work);
    int64_t unused = loop_now(compute->loop) - instance->last_offer;

    return !compute->options.cpu_helps || (time > 0 && time <= (double)work->patience) ||
           (!instance->offers &&
            (double)unused >= OFFER_TRIAL_ONE_IN * (time - (double)work->patience));
}

/* Only the first device has live memory. A client must not wait behind a job's batches there. */
static bool takes_clients_work(const struct compute *compute, const struct work *work)
{
    const struct instance *instance = &compute->instances[CPU + 1];

    return compute->count > 1 && !instance->dropped && instance->offers < MAX_OFFERS &&
           !instance->lent && is_quick_enough(compute, instance, work) &&
           lies_in(work, instance->engine->live_memory, instance->engine->live_bytes);
}

/* Bad news is taken in slowly, since one late waking must not keep the device out. */
static void note_offer(struct instance *instance, const struct run *run, double turns, int64_t now)
{
    double time = (double)(now - run->began) / turns, known = instance->offer_time;

    instance->offer_time =
        known > 0 && time > known ? known + (MIN(time, 4 * known) - known) / 8 : time;
    instance->last_offer = now;
}

int compute_offer(struct compute *compute, struct slot *slot, struct work *work)
{
    /* One output is too little arithmetic to be worth a trip to a device. */
    bool pays = work->outputs > 1 && work_input_bytes(work) >= compute->options.large_bytes;
    int64_t began = loop_now(compute->loop);
    struct instance *instance = &compute->instances[CPU + 1];

    if (pays && slot && lies_in(work, slot->memory, slot->bytes))
        return compute_run(compute, slot, work);
    if (!pays || loop_shard(compute->loop) || !takes_clients_work(compute, work)) {
        compute_run_on_cpu(compute, work);
        record(slot, &compute->instances[CPU], TRACK_COMPUTE,
               (struct interval){began, loop_now(compute->loop)});
        return 0;
    }

    struct run run = {.instance = instance, .work = work, .began = began};
    double turns = offer_turns(instance, work);

    instance->offers++;
    run_and_audit(compute, &run);
    instance->offers--;
    /* The first also pays for the driver's allocations. */
    if (instance->proven)
        note_offer(instance, &run, turns, loop_now(compute->loop));
    return accept_or_redo(compute, &run);
}
