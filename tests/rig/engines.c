#include "tests/rig/engines.h"

#include "base/util.h"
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
    static const char *const names[] = {"none", "error", "hang", "nothing", "wrong", "one bit"};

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

static void get_one_bit_wrong(struct sim *sim, struct work *work)
{
    if (gives_bytes(work)) {
        size_t output = sim_below(sim, work->outputs);

        flip_output(work, output, sim_below(sim, work->rows), 1);
    } else {
        work->sums[sim_below(sim, (work->inputs + work->outputs) * work->rows)] ^= 1;
    }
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
        get_one_bit_wrong(item->engine->sim, work);
    if (work->room && (item->fault == FAULT_ERROR || item->fault == FAULT_HANG))
        memset(work->room, 0xdb, work->room_bytes);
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
    else
        item->fault = engine->fault;
    engine->faulty_works += item->fault != FAULT_NONE;
    if (item->fault == FAULT_ONE_BIT)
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
