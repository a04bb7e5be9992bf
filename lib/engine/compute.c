/* Uses no threads, clock or randomness but the loop's and the engines', so a seed replays it. */
#include "engine/compute.h"

#include "base/log.h"
#include "base/text.h"
#include "base/util.h"
#include "engine/check.h"

#include <assert.h>
#include <errno.h>
#include <stdio.h>

#define CPU 0                   /* its place among the engines */
#define BRIEF_BYTES (256 * KIB) /* a check this small costs less than waking a worker for it */
#define INLINE_BYTES (64 * KIB) /* likewise a work, of which there can be many more */
#define COLUMN_BYTES (8 * MIB)  /* a long batch costs the host less a byte, but starts later */

/* An engine, and what is known about it. */
struct seat {
    struct engine *engine;
    struct arena *arena;
    unsigned slots_out; /* lent or waited for */
    unsigned offers;    /* in flight */
    unsigned hung;      /* works given up on that it still holds */
    bool proven;        /* one whole work has been checked */
    bool dropped, caught;
    char cause[160];
    uint64_t bytes, checked_bytes;
};

struct compute {
    struct loop *loop;
    struct pool *pool;
    struct compute_options options;
    unsigned count;
    struct seat seats[1 + MAX_DEVICES];
};

/* A device gets a copy of the caller's work, with sums of its own, which can outlive the call. */
struct attempt {
    struct work work;
    struct compute *compute;
    struct seat *seat;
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

static void drop(struct compute *compute, struct seat *seat, const char *cause)
{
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
    if (slot->engine != CPU)
        accuse(compute, &compute->seats[slot->engine], cause);
}

bool slot_on_cpu(const struct compute *compute, const struct slot *slot)
{
    (void)compute;
    return slot->engine == CPU;
}

unsigned compute_caught(const struct compute *compute)
{
    unsigned caught = 0;

    for (unsigned i = 0; i < compute->count; i++)
        caught += compute->seats[i].caught;
    return caught;
}

unsigned compute_depth(const struct compute *compute)
{
    unsigned depth = 0;

    for (unsigned i = CPU + 1; i < compute->count; i++)
        if (!compute->seats[i].dropped)
            depth += compute->seats[i].engine->slots;
    return depth ? depth : compute->seats[CPU].engine->slots;
}

static unsigned rows_that_suit(const struct engine *engine, unsigned columns, size_t block_size)
{
    return MAX(MIN(engine->slot_bytes / columns, COLUMN_BYTES) / block_size, 1);
}

unsigned compute_max_rows(const struct compute *compute, unsigned columns, size_t block_size)
{
    unsigned rows = 1;

    for (unsigned i = 0; i < compute->count; i++)
        rows = MAX(rows, rows_that_suit(compute->seats[i].engine, columns, block_size));
    return rows;
}

/* The least busy device that has room for a row, or else the CPU. */
static unsigned choose(const struct compute *compute, size_t row_bytes)
{
    unsigned best = CPU;

    for (unsigned i = CPU + 1; i < compute->count; i++) {
        const struct seat *seat = &compute->seats[i];

        if (!seat->dropped && row_bytes <= seat->engine->memory_bytes &&
            (best == CPU || seat->slots_out < compute->seats[best].slots_out))
            best = i;
    }
    return best;
}

/* Pages held by hung operations can leave room for only a smaller slot, or for none. */
static bool take_from(struct compute *compute, unsigned engine, unsigned columns, size_t block_size,
                      unsigned rows, struct slot *slot)
{
    struct seat *seat = &compute->seats[engine];

    seat->slots_out++;
    for (rows = MIN(rows, rows_that_suit(seat->engine, columns, block_size)); rows; rows /= 2) {
        *slot = (struct slot){.bytes = block_size * columns * rows, .rows = rows, .engine = engine};
        slot->memory = arena_take(seat->arena, slot->bytes);
        if (slot->memory)
            return true;
    }
    seat->slots_out--;
    return false;
}

int slot_take(struct compute *compute, unsigned columns, size_t block_size, unsigned rows,
              struct slot *slot)
{
    for (unsigned engine; (engine = choose(compute, columns * block_size)) != CPU;) {
        bool taken = take_from(compute, engine, columns, block_size, rows, slot);

        if (!compute->seats[engine].dropped) {
            if (taken)
                return 0;
            break;
        }
        if (taken)
            slot_give(compute, slot);
    }
    return take_from(compute, CPU, columns, block_size, rows, slot) ? 0 : -ENOMEM;
}

void slot_give(struct compute *compute, struct slot *slot)
{
    struct seat *seat = &compute->seats[slot->engine];

    arena_give(seat->arena, slot->memory, slot->bytes);
    seat->slots_out--;
    slot->memory = NULL;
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

static void run_on_workers(struct compute *compute, struct work *work)
{
    struct errand errand;

    errand_start(compute, &errand, work);
    errand_wait(compute, &errand);
    compute->seats[CPU].bytes += work_input_bytes(work);
    work->result = 0;
}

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

    check_plan(&check, done, compute->options.verify_all || !seat->proven ? CHECK_ALL : scrutiny,
               loop_random(compute->loop));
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

/* NULL if the device hung, in which case the attempt frees itself if it ever completes. */
static struct attempt *attempt_run(struct compute *compute, struct seat *seat,
                                   const struct work *work)
{
    struct attempt *attempt = NEW(struct attempt, 1);
    int64_t now = loop_now(compute->loop);
    int64_t deadline = now + MIN(compute->options.timeout, NEVER - now);

    attempt->compute = compute;
    attempt->seat = seat;
    work_copy(&attempt->work, work);
    attempt->work.sums = NEW(uint64_t, work_columns(work) * work->rows);
    attempt->work.done.run = attempt_done;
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

/* Nothing more is taken from a device once it is dropped, whichever work that was for. */
static bool believe(struct compute *compute, const struct attempt *attempt, enum scrutiny scrutiny)
{
    struct seat *seat = attempt->seat;
    char cause[sizeof seat->cause];

    if (attempt->work.result < 0) {
        snprintf(cause, sizeof cause, "it failed a batch (%s)", strerror(-attempt->work.result));
        drop(compute, seat, cause);
    } else if (!passes_check(compute, seat, &attempt->work, scrutiny)) {
        accuse(compute, seat, "it miscalculated: the CPU gets another result");
    }
    return !seat->dropped;
}

static int run_on(struct compute *compute, struct seat *seat, struct work *work,
                  enum scrutiny scrutiny)
{
    bool believed = false;

    if (seat != &compute->seats[CPU] && !seat->dropped) {
        struct attempt *attempt = attempt_run(compute, seat, work);

        if (!attempt)
            return -EAGAIN;
        believed = believe(compute, attempt, scrutiny);
        if (believed)
            memcpy(work->sums, attempt->work.sums,
                   work_columns(work) * work->rows * sizeof *work->sums);
        attempt_free(attempt);
    }
    if (believed)
        seat->bytes += work_input_bytes(work);
    else
        run_on_workers(compute, work);
    work->result = 0;
    return 0;
}

int compute_run(struct compute *compute, const struct slot *slot, struct work *work)
{
    return run_on(compute, &compute->seats[slot->engine], work, CHECK_SAMPLE);
}

uint8_t *compute_live_memory(const struct compute *compute)
{
    return compute->count > 1 ? compute->seats[CPU + 1].engine->live_memory : NULL;
}

static bool lies_in(const struct work *work, const uint8_t *memory, size_t bytes)
{
    for (size_t c = 0; c < work_columns(work); c++) {
        const uint8_t *column = c < work->inputs ? work->input[c] : work->output[c - work->inputs];

        if ((uintptr_t)column - (uintptr_t)memory >= bytes)
            return false;
    }
    return true;
}

/* A client must not wait behind a job's batches, which are far longer. */
static bool takes_offer(const struct seat *seat, const struct work *work)
{
    const struct engine *engine = seat->engine;

    return seat->offers < engine->slots &&
           (lies_in(work, engine->memory, engine->memory_bytes) ||
            (!seat->slots_out && lies_in(work, engine->live_memory, engine->live_bytes)));
}

int compute_offer(struct compute *compute, struct work *work)
{
    struct seat *seat = NULL;

    /* The check costs the CPU as much as one output. */
    if (work->outputs > 1 && work_input_bytes(work) >= compute->options.large_bytes)
        for (unsigned i = CPU + 1; i < compute->count; i++)
            if (takes_offer(&compute->seats[i], work))
                seat = &compute->seats[i];
    if (!seat) {
        compute_run_on_cpu(compute, work);
        return 0;
    }
    seat->offers++;

    int result = run_on(compute, seat, work, CHECK_MIX);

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
            json_pack("{so ss sI ss so sI sI si}", "name", text_json(seat->engine->name), "kind",
                      engine_kind_name(seat->engine->kind), "bytes", (json_int_t)seat->bytes,
                      "state", seat->dropped ? "dropped" : "ok", "cause",
                      seat->dropped ? text_json(seat->cause) : json_null(), "checked_bytes",
                      (json_int_t)seat->checked_bytes, "memory_bytes",
                      (json_int_t)seat->engine->memory_bytes, "hung_batches", (int)seat->hung));
    }
    return engines;
}
