#include "tests/rig/engines.h"

#include "runtime/util.h"
#include "tests/rig/region.h"

#include <errno.h>
#include <stdio.h>
#include <xxhash.h>

struct sim_work {
    struct occurrence occurrence;
    struct sim_engine *engine;
    struct work *work;
    enum engine_fault fault;
    struct sim_work *next_hung;
};

const char *fault_name(enum engine_fault fault)
{
    static const char *const names[] = {"none",  "error",         "hang",   "nothing",
                                        "wrong", "one bit twice", "one bit"};

    return names[fault];
}

static bool gives_bytes(const struct work *work)
{
    return work->outputs && !work->sums_only;
}

/* As on a real device, the checksum is taken from the wrong bytes, and so agrees with them. */
static void flip_output(struct work *work, size_t output, size_t row, size_t length)
{
    for (size_t at = 0; at < length; at++)
        work->output[output][(row + 1) * work->block_size - 1 - at] ^= 1;
    work->sums[(work->inputs + output) * work->rows + row] =
        XXH3_64bits(work->output[output] + row * work->block_size, work->block_size);
}

static void get_all_wrong(struct work *work)
{
    for (size_t i = 0; i < (size_t)(work->inputs + work->outputs) * work->rows; i++)
        work->sums[i] ^= 1;
    for (size_t o = 0; gives_bytes(work) && o < work->outputs; o++)
        for (size_t row = 0; row < work->rows; row++)
            flip_output(work, o, row, work->block_size);
}

static void flip_sum(struct sim *sim, struct work *work)
{
    work->sums[sim_below(sim, work_columns(work) * work->rows)] ^= 1;
}

/* Returns the index of the checksum that changed. */
static size_t flip_product(struct sim *sim, struct work *work)
{
    size_t output = sim_below(sim, work->outputs), row = sim_below(sim, work->rows);

    flip_output(work, output, row, 1);
    return (work->inputs + output) * work->rows + row;
}

static uint8_t *any_byte(struct sim *sim, const struct work *work, const uint8_t *column)
{
    return (uint8_t *)column + sim_below(sim, work_column_bytes(work));
}

static void flip_upload(struct sim *sim, struct work *work)
{
    uint8_t *byte = any_byte(sim, work, work->input[sim_below(sim, work->inputs)]);

    *byte ^= 1;
    cpu_work(work);
    *byte ^= 1;
}

static void flip_download(struct sim *sim, struct work *work)
{
    *any_byte(sim, work, work->output[sim_below(sim, work->outputs)]) ^= 1;
}

static void flip_at_any_stage(struct sim *sim, struct work *work)
{
    uint64_t stage = sim_below(sim, gives_bytes(work) ? 4 : 2);

    if (stage == 0)
        flip_upload(sim, work);
    else if (stage == 1)
        flip_sum(sim, work);
    else if (stage == 2)
        flip_product(sim, work);
    else
        flip_download(sim, work);
}

static void begin_lie(struct sim_engine *engine, struct work *work)
{
    if (!gives_bytes(work)) {
        flip_sum(engine->sim, work);
        return;
    }
    engine->lie.input = work->input[0];
    engine->lie.index = flip_product(engine->sim, work);
    engine->lie.sum = work->sums[engine->lie.index];
}

static void repeat_lie(struct sim_engine *engine, struct work *work)
{
    if (!work->audit || work->input[0] != engine->lie.input ||
        engine->lie.index >= work_columns(work) * work->rows)
        return;
    work->sums[engine->lie.index] = engine->lie.sum;
    engine->lie.input = NULL;
}

static void finish(struct completion *completion)
{
    struct sim_work *item = CONTAINER_OF(completion, struct sim_work, occurrence.completion);
    struct work *work = item->work;

    if (item->fault != FAULT_ERROR && item->fault != FAULT_NOTHING)
        cpu_work(work);
    if (item->fault == FAULT_WRONG || item->fault == FAULT_HANG)
        get_all_wrong(work);
    if (item->fault == FAULT_ONE_BIT)
        begin_lie(item->engine, work);
    repeat_lie(item->engine, work);
    if (item->fault == FAULT_FLIP)
        flip_at_any_stage(item->engine->sim, work);
    work->result = item->fault == FAULT_ERROR ? -EIO : 0;
    free(item);
    work->done.run(&work->done);
}

static void submit(struct engine *base, struct work *work)
{
    struct sim_engine *engine = CONTAINER_OF(base, struct sim_engine, engine);
    struct sim_work *item = NEW(struct sim_work, 1);

    *item = (struct sim_work){.occurrence.completion.run = finish, .engine = engine, .work = work};
    engine->works++;
    if (engine->sound_works)
        engine->sound_works--;
    else if (engine->fault != FAULT_ONE_BIT || !work->audit)
        item->fault = engine->fault;
    engine->faulty_works += item->fault != FAULT_NONE;
    if (item->fault == FAULT_ONE_BIT || item->fault == FAULT_FLIP)
        engine->fault = FAULT_NONE;
    if (item->fault == FAULT_HANG) {
        item->next_hung = engine->hung;
        engine->hung = item;
    } else {
        sim_schedule(engine->sim, &item->occurrence);
    }
}

void sim_engine_wake(struct sim_engine *engine)
{
    for (; engine->hung; engine->hung = engine->hung->next_hung)
        sim_schedule(engine->sim, &engine->hung->occurrence);
}

static void release(struct engine *engine)
{
    region_give(engine->memory, engine->memory_bytes);
}

void sim_engine_init(struct sim_engine *engine, struct sim *sim, enum engine_kind kind,
                     size_t slot_bytes, unsigned slots)
{
    /* With room to spare for the pages that hung operations keep. */
    size_t memory_bytes = slot_bytes * (2 * slots + 1);

    *engine = (struct sim_engine){
        .engine = {.kind = kind,
                   .memory = region_take(memory_bytes),
                   .memory_bytes = memory_bytes,
                   .slot_bytes = slot_bytes,
                   .slots = slots,
                   .submit = submit,
                   .free = release},
        .sim = sim,
    };
    snprintf(engine->engine.name, sizeof engine->engine.name, "simulated %s",
             kind == ENGINE_CPU ? "CPU" : "device");
}
