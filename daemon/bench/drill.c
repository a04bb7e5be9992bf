#include "daemon/bench/drill.h"

#include "engine/check.h"
#include "engine/instance.h"
#include "engine/selftest.h"
#include "runtime/loop.h"

#include <time.h>

#define COMPILER_POLL (10 * MILLISECOND)
#define COMPILER_PATIENCE (300 * SECOND)

static void fail(struct stand *stand, const struct drill *drill, const char *cause)
{
    if (!stand->failed)
        error_fail(stand->error, "bench %u+%u: %s", drill->k, drill->m, cause);
    stand->failed = true;
}

static void note_dropped(void *arg, const char *engine, const char *cause)
{
    struct stand *stand = arg;

    stand->failed = true;
    error_fail(stand->error, "bench: engine %s was dropped: %s", engine, cause);
}

/* The CPU's memory is used only if there is no device. */
static const struct instance *first_lender(const struct compute *compute)
{
    return &compute->instances[compute->count > 1];
}

static void open_engines(void *arg)
{
    struct stand *stand = arg;

    stand->compute = compute_open(stand->loop, stand->pool, &stand->options, stand->error);
}

int stand_open(struct stand *stand, const struct compute_options *options, struct error *error)
{
    *stand = (struct stand){.loop = loop_new(NULL), .options = *options, .error = error};
    stand->pool = pool_new(stand->loop);
    stand->options.device_memory = options->memory;
    /* A long job spends nearly all its time with its special kernel. */
    stand->options.special_bytes = 1;
    stand->options.dropped = note_dropped;
    stand->options.arg = stand;
    loop_run(stand->loop, open_engines, stand);
    if (!stand->compute || stand->failed) {
        stand_close(stand);
        return -1;
    }
    for (const struct instance *instance = first_lender(stand->compute);
         instance < stand->compute->instances + stand->compute->count; instance++)
        fill_with_noise(instance->engine->memory, instance->engine->memory_bytes,
                        (uintptr_t)instance);
    return 0;
}

/* A hung device keeps the stand's loop and pool for good. */
void stand_close(struct stand *stand)
{
    if (stand->compute && !compute_free(stand->compute))
        return;
    pool_free(stand->pool);
    loop_free(stand->loop);
}

struct reading {
    int64_t time, cpu_time;
    uint64_t bytes, cpu_bytes, rival_bytes;
};

/* The part of an engine's memory that a batch in flight uses. */
struct placement {
    unsigned engine;
    size_t start, end;
};

struct run {
    struct stand *stand;
    struct drill *drill;
    struct work model;
    struct trace *trace;
    int64_t deadline;
    uint64_t batches;
    bool stopped;
    struct reading end;
    struct placement *placements; /* one for each fiber */
    struct waiters room;
};

static struct reading take_reading(const struct run *run)
{
    const struct stand *stand = run->stand;
    const struct drill *drill = run->drill;
    const struct compute *compute = stand->compute;
    struct reading reading = {loop_now(stand->loop), .cpu_bytes = compute->instances[CPU].bytes};
    struct timespec time;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    reading.cpu_time = time.tv_sec * SECOND + time.tv_nsec;
    for (unsigned i = 0; i < compute->count; i++)
        reading.bytes += compute->instances[i].bytes;
    if (drill->rival_rows)
        reading.rival_bytes = *drill->rival_rows * drill->k * drill->block_size;
    return reading;
}

/* Finds the first room for `slot` from `start` on, in its engine's memory. */
static bool find_room(const struct run *run, const struct slot *slot, size_t start,
                      struct placement *found)
{
    for (unsigned i = 0; i < run->drill->depth;) {
        const struct placement *used = &run->placements[i++];

        if (used->engine == slot->engine && used->start < start + slot->bytes &&
            start < used->end) {
            start = used->end;
            i = 0;
        }
    }
    if (start + slot->bytes > run->stand->compute->instances[slot->engine].engine->memory_bytes)
        return false;
    *found = (struct placement){slot->engine, start, start + slot->bytes};
    return true;
}

/*
 * Slots are lent at the lowest address that fits, so batches that lay in them would be served from
 * the caches. A drill has the engines to itself: it takes only the engine and the size from a slot,
 * and puts each batch after the last, round all of that engine's memory.
 */
static uint8_t *place_batch(struct run *run, const struct slot *slot, struct placement *placement)
{
    size_t *next = &run->stand->next_offset[slot->engine];

    while (!find_room(run, slot, *next, placement) && !find_room(run, slot, 0, placement))
        loop_wait(run->stand->loop, &run->room, NEVER);
    *next = placement->end;
    return run->stand->compute->instances[slot->engine].engine->memory + placement->start;
}

static void run_batch(struct run *run, struct slot *slot, uint8_t *memory)
{
    struct stand *stand = run->stand;
    struct work work;

    work_copy(&work, &run->model);
    work.rows = slot->rows;
    work.sums = NEW(uint64_t, work_columns(&work) * work.rows);
    work_lay_out(&work, memory);
    run->drill->rows = MAX(run->drill->rows, work.rows);
    slot_trace(slot, run->trace);

    /* No two batches are alike, so an earlier one's outputs cannot pass for this one's. */
    run->batches++;
    memcpy(memory, &run->batches, sizeof run->batches);
    if (compute_run(stand->compute, slot, &work) < 0)
        fail(stand, run->drill, "a device failed");
    if (!run->stopped && loop_now(stand->loop) >= run->deadline) {
        run->stopped = true;
        run->end = take_reading(run);
    }
    if (run->stopped && !stand->failed && !check_here(&work, true, 0))
        fail(stand, run->drill, "the outputs are wrong");
    free(work.sums);
}

static void run_batches(void *arg, unsigned index)
{
    struct run *run = arg;
    struct stand *stand = run->stand;
    struct slot slot;

    while (!run->stopped && !stand->failed) {
        if (slot_take(stand->compute, work_columns(&run->model), run->model.block_size, UINT32_MAX,
                      &slot)) {
            fail(stand, run->drill, "no slot is to be had");
            return;
        }
        run_batch(run, &slot, place_batch(run, &slot, &run->placements[index]));
        run->placements[index] = (struct placement){0};
        loop_wake(&run->room);
        slot_give(stand->compute, &slot);
    }
}

/* The checks at the end hold up the loop, which must not count against any engine. */
static void run_for(struct run *run, int64_t duration)
{
    struct stand *stand = run->stand;

    run->stopped = false;
    run->deadline = loop_now(stand->loop) + duration;
    parallel(stand->loop, run->drill->depth, run_batches, run);
    for (unsigned i = 0; i < stand->compute->count; i++)
        stand->compute->instances[i].pace = (struct pace){0};
    while (compute_is_compiling(stand->compute) && !stand->failed)
        if (loop_now(stand->loop) > run->deadline + COMPILER_PATIENCE)
            fail(stand, run->drill, "the driver's compiler has hung");
        else
            loop_wait(stand->loop, NULL, loop_now(stand->loop) + COMPILER_POLL);
}

static void drill_main(void *arg)
{
    struct run *run = arg;
    struct drill *drill = run->drill;

    /* The first batches pay for allocations on the devices, and have their kernels built. */
    run_for(run, drill->duration / 8);

    struct reading start = take_reading(run);

    run->trace = drill->trace;
    run_for(run, drill->duration);

    double elapsed = (double)(run->end.time - start.time);
    double bytes = (double)(run->end.bytes - start.bytes);

    drill->rate = bytes * SECOND / elapsed;
    drill->cores = (double)(run->end.cpu_time - start.cpu_time) / elapsed;
    drill->cpu_share = (double)(run->end.cpu_bytes - start.cpu_bytes) / bytes;
    drill->rival_rate = (double)(run->end.rival_bytes - start.rival_bytes) * SECOND / elapsed;
}

int drill_run(struct stand *stand, struct drill *drill)
{
    struct run run = {
        .stand = stand,
        .drill = drill,
        .model = {.inputs = drill->k,
                  .sources = drill->k,
                  .outputs = drill->m,
                  .block_size = drill->block_size},
    };
    const struct engine *engine = first_lender(stand->compute)->engine;
    size_t row_bytes = work_columns(&run.model) * drill->block_size;
    uint8_t columns[MAX_COLUMNS];

    if (row_bytes > engine->memory_bytes)
        return error_fail(stand->error,
                          "bench %u+%u: a row needs %zu bytes, but engine %s has %zu; raise the "
                          "memory setting",
                          drill->k, drill->m, row_bytes, engine->name, engine->memory_bytes);
    for (unsigned c = 0; c < drill->k + drill->m; c++)
        columns[c] = c;
    if (drill->decodes)
        matrix_decode(drill->k, columns + drill->m, columns, drill->m, run.model.matrix);
    else
        matrix_encode(drill->k, drill->m, run.model.matrix);
    drill->depth = drill->depth ?: compute_depth(stand->compute);
    stand->compute->options.cpu_helps = stand->options.cpu_helps && !drill->rival_rows;
    run.placements = NEW(struct placement, drill->depth);
    loop_run(stand->loop, drill_main, &run);
    free(run.placements);
    return stand->failed ? -1 : 0;
}
