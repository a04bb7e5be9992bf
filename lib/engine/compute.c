/* Uses no threads, clock or randomness but the loop's and the engines', so a seed replays it. */
#include "engine/seat.h"

#include "base/log.h"
#include "base/text.h"
#include "base/util.h"
#include "engine/check.h"

#include <assert.h>
#include <errno.h>
#include <stdio.h>

#define MAX_OFFERS 5            /* more would queue behind a device's lanes */
#define BRIEF_BYTES (256 * KIB) /* a check this small costs less than waking a worker for it */
#define INLINE_BYTES (64 * KIB) /* likewise a work, of which there can be many more */

/* A device gets a copy of the caller's work, with sums of its own, which can outlive the call. */
struct attempt {
    struct work work;
    struct compute *compute;
    struct seat *seat;
    enum scrutiny scrutiny;
    struct waiters waiters;
    bool finished, abandoned;
};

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
        if (options->spreads)
            arena_spread(compute->seats[i].arena);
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

static bool passes_check(struct compute *compute, struct seat *seat, const struct work *done,
                         enum scrutiny scrutiny)
{
    struct errand errands[CHECK_PARTS];
    struct check check;

    check_plan(&check, done, seat->proven ? scrutiny : CHECK_ALL, loop_random(compute->loop));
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

static void attempt_free(struct attempt *attempt)
{
    free(attempt->work.sums);
    free(attempt);
}

static void for_each_column(const struct attempt *attempt,
                            void (*call)(struct pool *pool, const void *buffer, size_t bytes))
{
    const struct work *work = &attempt->work;

    if (work->room)
        call(attempt->compute->pool, work->room, work->room_bytes);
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
        attempt->seat->hung--;
        attempt_free(attempt);
        return;
    }
    attempt->finished = true;
    loop_wake(&attempt->waiters);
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

/* `slot` may be NULL. Returns NULL if the device hung, in which case the attempt frees itself if it
 * ever completes. */
static struct attempt *attempt_run(struct compute *compute, struct seat *seat,
                                   const struct slot *slot, const struct work *work,
                                   enum scrutiny scrutiny)
{
    struct attempt *attempt = NEW(struct attempt, 1);
    int64_t deadline = loop_deadline(compute->loop, compute->options.timeout);

    attempt->compute = compute;
    attempt->seat = seat;
    attempt->scrutiny = compute->options.verify_all ? CHECK_ALL : scrutiny;
    work_copy(&attempt->work, work);
    attempt->work.sums = NEW(uint64_t, work_columns(work) * work->rows);
    attempt->work.done.run = attempt_done;
    attempt->work.timed = slot && slot->trace;
    /* In place, a device could spoil the very inputs that it is checked against. */
    if (slot && attempt->scrutiny == CHECK_SAMPLE && seat->engine->shares_memory &&
        lies_in(work, slot->memory, slot->bytes)) {
        attempt->work.room = slot->memory;
        attempt->work.room_bytes = slot->bytes;
    }
    seat->engine->submit(seat->engine, &attempt->work);
    loop_wait(compute->loop, &attempt->waiters, deadline);
    if (attempt->finished)
        return attempt;
    attempt->abandoned = true;
    seat->hung++;
    for_each_column(attempt, pool_hold);
    drop(compute, seat, "it hung, and did not finish a batch within io_timeout");
    return NULL;
}

static void record(const struct slot *slot, const struct seat *seat, enum track track,
                   struct interval time)
{
    if (slot && time.end)
        trace_add(slot->trace, (struct trace_span){seat->engine, track, slot->batch, time});
}

/* Nothing more is taken from a device once it is dropped, whichever work that was for. */
static bool believe(struct compute *compute, const struct attempt *attempt, const struct slot *slot)
{
    struct seat *seat = attempt->seat;
    int64_t began = loop_now(compute->loop);
    char cause[sizeof seat->cause];

    if (attempt->work.result < 0 && attempt->work.result != -EILSEQ) {
        snprintf(cause, sizeof cause, "it failed a batch (%s)", strerror(-attempt->work.result));
        drop(compute, seat, cause);
    } else if (attempt->work.result ||
               !passes_check(compute, seat, &attempt->work, attempt->scrutiny)) {
        accuse(compute, seat, "it miscalculated: the CPU gets another result");
    }
    seat->check_time += loop_now(compute->loop) - began;
    for (int stage = 0; stage < STAGES; stage++)
        record(slot, seat, (enum track)stage, attempt->work.times[stage]);
    record(slot, seat, TRACK_CHECK, (struct interval){began, loop_now(compute->loop)});
    return !seat->dropped;
}

/* Takes the results of an attempt that began at `began`, or else has the CPU do the work. */
static int settle(struct compute *compute, struct attempt *attempt, const struct slot *slot,
                  struct work *work, int64_t began)
{
    int result = 0;

    if (!attempt)
        return -EAGAIN;
    if (believe(compute, attempt, slot)) {
        memcpy(work->sums, attempt->work.sums,
               work_columns(work) * work->rows * sizeof *work->sums);
        count_work(compute, attempt->seat, work, began);
        work->result = 0;
    } else if (attempt->work.room) {
        result = -EAGAIN;
    } else {
        run_on_workers(compute, work);
    }
    attempt_free(attempt);
    return result;
}

static int run_in_slot(struct compute *compute, struct slot *slot, struct work *work,
                       enum scrutiny scrutiny)
{
    size_t bytes = work_input_bytes(work);
    int64_t began = loop_now(compute->loop);
    struct attempt *attempt = NULL;
    struct seat *seat = schedule_begin(compute, slot, bytes);

    if (slot->taken_over)
        run_on_workers(compute, work);
    else
        attempt = attempt_run(compute, seat, slot, work, scrutiny);
    schedule_end(compute, slot, seat, bytes);
    if (!slot->taken_over)
        return settle(compute, attempt, slot, work, began);
    record(slot, seat, TRACK_COMPUTE, (struct interval){began, loop_now(compute->loop)});
    return 0;
}

int compute_run(struct compute *compute, struct slot *slot, struct work *work)
{
    return run_in_slot(compute, slot, work, CHECK_SAMPLE);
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
    /* The check costs the CPU as much as one output. */
    bool pays = work->outputs > 1 && work_input_bytes(work) >= compute->options.large_bytes;
    int64_t began = loop_now(compute->loop);
    struct seat *seat = &compute->seats[CPU + 1];

    if (pays && slot && lies_in(work, slot->memory, slot->bytes))
        return run_in_slot(compute, slot, work, CHECK_MIX);
    if (!pays || !takes_clients_work(compute, work)) {
        compute_run_on_cpu(compute, work);
        record(slot, &compute->seats[CPU], TRACK_COMPUTE,
               (struct interval){began, loop_now(compute->loop)});
        return 0;
    }
    seat->offers++;

    int result =
        settle(compute, attempt_run(compute, seat, NULL, work, CHECK_MIX), NULL, work, began);

    seat->offers--;
    return result;
}

json_t *compute_stats(const struct compute *compute)
{
    json_t *engines = json_array();

    for (unsigned i = 0; i < compute->count; i++) {
        const struct seat *seat = &compute->seats[i];

        json_array_append_new(
            engines,
            json_pack("{ss so ss sI ss so sI sI sI si so s{sf sf}}", "id", seat->engine->id, "name",
                      text_json(seat->engine->name), "kind", engine_kind_name(seat->engine->kind),
                      "bytes", (json_int_t)seat->bytes, "state", seat->dropped ? "dropped" : "ok",
                      "cause", seat->dropped ? text_json(seat->cause) : json_null(), "errors",
                      (json_int_t)seat->errors, "checked_bytes", (json_int_t)seat->checked_bytes,
                      "memory_bytes", (json_int_t)seat->engine->memory_bytes, "hung_batches",
                      (int)seat->hung, "latency", histogram_json(&seat->latency), "stage_seconds",
                      "compute", (double)seat->pace.busy / SECOND, "check",
                      (double)seat->check_time / SECOND));
    }
    return engines;
}
