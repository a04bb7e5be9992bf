/* Uses no threads, clock or randomness but the loop's and the engines', so a seed replays it. */
#include "engine/seat.h"

#include "engine/attempt.h"
#include "engine/check.h"
#include "runtime/log.h"
#include "runtime/util.h"

#include <assert.h>
#include <errno.h>
#include <stdio.h>

#define MAX_OFFERS 5            /* more would queue behind a device's lanes */
#define BRIEF_BYTES (256 * KIB) /* a check this small costs less than waking a worker for it */
#define INLINE_BYTES (64 * KIB) /* likewise a work, of which there can be many more */

/* A work on the CPU, whose caller always waits for it. */
struct errand {
    struct work work;
    struct waiters waiters;
    bool finished;
};

struct compute *compute_new(struct loop *loop, struct pool *pool,
                            const struct compute_options *options, struct engine **engines,
                            unsigned count)
{
    struct compute *compute = NEW(struct compute, 1);

    assert(count >= 1 && count <= COUNT_OF(compute->seats));
    *compute = (struct compute){.loop = loop, .pool = pool, .options = *options, .count = count};
    for (unsigned i = 0; i < count; i++) {
        compute->seats[i].engine = engines[i];
        compute->seats[i].arena =
            pool_add_arena(pool, engines[i]->memory, engines[i]->memory_bytes);
    }
    return compute;
}

bool compute_free(struct compute *compute)
{
    bool quiet = true;

    for (unsigned i = 0; i < compute->count; i++) {
        struct seat *seat = &compute->seats[i];

        if (seat->hung)
            quiet = false;
        else
            seat->engine->free(seat->engine);
    }
    if (quiet)
        free(compute);
    return quiet;
}

bool compute_is_compiling(const struct compute *compute)
{
    for (const struct seat *seat = compute->seats; seat < compute->seats + compute->count; seat++)
        if (seat->engine->is_compiling && seat->engine->is_compiling(seat->engine))
            return true;
    return false;
}

static void drop(struct compute *compute, struct seat *seat, const char *cause)
{
    seat->errors++;
    if (seat->dropped)
        return;
    seat->dropped = true;
    snprintf(seat->cause, sizeof seat->cause, "%s", cause);
    log_line(LOG_ERR, "engine %s is dropped: %s; the work goes on without it", seat->engine->name,
             cause);
    if (compute->options.dropped)
        compute->options.dropped(compute->options.arg, seat->engine->name, cause);
}

static void accuse(struct compute *compute, struct seat *seat, const char *cause)
{
    seat->caught = true;
    drop(compute, seat, cause);
}

void compute_accuse(struct compute *compute, const struct slot *slot, const char *cause)
{
    if (!slot_on_cpu(slot))
        accuse(compute, &compute->seats[slot->engine], cause);
}

bool slot_on_cpu(const struct slot *slot)
{
    return slot->engine == CPU || slot->taken_over;
}

unsigned compute_caught(const struct compute *compute)
{
    unsigned caught = 0;

    for (unsigned i = 0; i < compute->count; i++)
        caught += compute->seats[i].caught;
    return caught;
}

static void errand_done(struct completion *completion)
{
    struct errand *errand = CONTAINER_OF(completion, struct errand, work.done);

    errand->finished = true;
    loop_wake(&errand->waiters);
}

static void errand_start(struct compute *compute, struct errand *errand, const struct work *work)
{
    struct engine *cpu = compute->seats[CPU].engine;

    work_copy(&errand->work, work);
    errand->waiters = (struct waiters){0};
    errand->finished = false;
    errand->work.done.run = errand_done;
    cpu->submit(cpu, &errand->work);
}

static void errand_wait(struct compute *compute, struct errand *errand)
{
    while (!errand->finished)
        loop_wait(compute->loop, &errand->waiters, NEVER);
}

static void count_work(struct compute *compute, struct seat *seat, const struct work *work,
                       int64_t began)
{
    seat->bytes += work_input_bytes(work);
    histogram_add(&seat->latency, loop_now(compute->loop) - began);
}

static void run_on_workers(struct compute *compute, struct work *work)
{
    int64_t began = loop_now(compute->loop);
    struct errand errand;

    errand_start(compute, &errand, work);
    errand_wait(compute, &errand);
    count_work(compute, &compute->seats[CPU], work, began);
    work->result = 0;
}

/* What is done on the spot takes little longer than reading the clock, so it is not timed. */
void compute_run_on_cpu(struct compute *compute, struct work *work)
{
    if (work_input_bytes(work) > INLINE_BYTES) {
        run_on_workers(compute, work);
        return;
    }
    cpu_work(work);
    compute->seats[CPU].bytes += work_input_bytes(work);
}

static bool cpu_agrees(struct compute *compute, struct seat *seat, const struct work *done)
{
    bool all = compute->options.verify_all || !seat->proven;
    struct errand errands[CHECK_PARTS];
    struct check check;

    check_plan(&check, done, all ? CHECK_ALL : CHECK_SAMPLE, loop_random(compute->loop));
    for (unsigned p = 0; p < check.count; p++) {
        struct work *part = &check.parts[p].work;

        errands[p].finished = work_input_bytes(part) <= BRIEF_BYTES;
        if (errands[p].finished)
            cpu_work(part);
        else
            errand_start(compute, &errands[p], part);
        seat->checked_bytes += work_input_bytes(part);
    }
    for (unsigned p = 0; p < check.count; p++)
        errand_wait(compute, &errands[p]);
    if (!check_finish(&check))
        return false;
    seat->proven = true;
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

static void record(const struct slot *slot, const struct seat *seat, enum track track,
                   struct interval time)
{
    if (slot && time.end)
        trace_add(slot->trace, (struct trace_span){seat->engine, track, slot->batch, time});
}

/* Has the seat's device do `works`, and drops it unless it says that all went well. */
static int run_on_device(struct compute *compute, struct seat *seat, struct work **works,
                         unsigned count)
{
    int result = attempt_all(compute, seat, works, count);
    char cause[sizeof seat->cause];

    if (result == -ETIMEDOUT) {
        drop(compute, seat, "it hung, and did not finish a batch within io_timeout");
    } else if (result == -EILSEQ) {
        accuse(compute, seat, MISCALCULATED_FOR_CPU);
    } else if (result) {
        snprintf(cause, sizeof cause, "it failed a batch (%s)", strerror(-result));
        drop(compute, seat, cause);
    }
    return result;
}

static int audit(struct compute *compute, struct seat *seat, const struct work *done)
{
    struct work *parts[CHECK_PARTS];
    struct check check;

    check_plan(&check, done, CHECK_AUDIT, 0);
    for (unsigned p = 0; p < check.count; p++)
        parts[p] = &check.parts[p].work;

    int result = run_on_device(compute, seat, parts, check.count);

    if (!check_finish(&check) && !result)
        accuse(compute, seat, MISCALCULATED_IN_AUDIT);
    return result;
}

/* A work and its audit. `slot` may be NULL. */
struct run {
    struct seat *seat;
    const struct slot *slot;
    struct work *work;
    int64_t began, computed;
    bool hung;
};

static void run_and_audit(struct compute *compute, struct run *run)
{
    struct work *work = run->work;

    work->timed = run->slot && run->slot->trace;

    int result = run_on_device(compute, run->seat, &work, 1);

    run->computed = loop_now(compute->loop);
    for (int stage = 0; !result && work->timed && stage < STAGES; stage++)
        record(run->slot, run->seat, (enum track)stage, work->times[stage]);
    if (!run->seat->dropped)
        result = audit(compute, run->seat, work);
    run->hung = result == -ETIMEDOUT;
}

/* Keeps the device's results if the CPU agrees, or else has the CPU do the work. Nothing more is
 * taken from a device once it is dropped, whichever work that was for. */
static int accept_or_redo(struct compute *compute, const struct run *run)
{
    struct seat *seat = run->seat;

    if (run->hung)
        return -EAGAIN;
    if (!seat->dropped && !cpu_agrees(compute, seat, run->work))
        accuse(compute, seat, MISCALCULATED_FOR_CPU);
    seat->check_time += loop_now(compute->loop) - run->computed;
    record(run->slot, seat, TRACK_CHECK, (struct interval){run->computed, loop_now(compute->loop)});
    if (seat->dropped)
        run_on_workers(compute, run->work);
    else
        count_work(compute, seat, run->work, run->began);
    return 0;
}

int compute_run(struct compute *compute, struct slot *slot, struct work *work)
{
    size_t bytes = work_input_bytes(work);
    struct run run = {.slot = slot, .work = work, .began = loop_now(compute->loop)};

    run.seat = schedule_begin(compute, slot, bytes);
    if (slot->taken_over)
        run_on_workers(compute, work);
    else
        run_and_audit(compute, &run);
    schedule_end(compute, slot, run.seat, bytes);
    if (!slot->taken_over)
        return accept_or_redo(compute, &run);
    record(slot, run.seat, TRACK_COMPUTE, (struct interval){run.began, loop_now(compute->loop)});
    return 0;
}

uint8_t *compute_live_memory(const struct compute *compute)
{
    return compute->count > 1 ? compute->seats[CPU + 1].engine->live_memory : NULL;
}

/* Only the first device has live memory. A client must not wait behind a job's batches there. */
static bool takes_clients_work(const struct compute *compute, const struct work *work)
{
    const struct seat *seat = &compute->seats[CPU + 1];

    return compute->count > 1 && !seat->dropped && seat->offers < MAX_OFFERS && !seat->lent &&
           lies_in(work, seat->engine->live_memory, seat->engine->live_bytes);
}

int compute_offer(struct compute *compute, struct slot *slot, struct work *work)
{
    /* One output is too little arithmetic to be worth a trip to a device. */
    bool pays = work->outputs > 1 && work_input_bytes(work) >= compute->options.large_bytes;
    int64_t began = loop_now(compute->loop);
    struct seat *seat = &compute->seats[CPU + 1];

    if (pays && slot && lies_in(work, slot->memory, slot->bytes))
        return compute_run(compute, slot, work);
    if (!pays || !takes_clients_work(compute, work)) {
        compute_run_on_cpu(compute, work);
        record(slot, &compute->seats[CPU], TRACK_COMPUTE,
               (struct interval){began, loop_now(compute->loop)});
        return 0;
    }

    struct run run = {.seat = seat, .work = work, .began = began};

    seat->offers++;
    run_and_audit(compute, &run);
    seat->offers--;
    return accept_or_redo(compute, &run);
}
