/*
 * Who does what, by measured rates. A slot comes from the device that would be done with it first.
 * Once it is full, the CPU takes it over if that device is not keeping up. Either way an engine
 * gets a batch only if that does not delay the job, so a slow one gets few or none.
 */
#include "engine/instance.h"
#include "runtime/util.h"

#include <errno.h>

#define COLUMN_BYTES (8 * MIB) /* a long batch costs the host less a byte, but starts later */
/* A device is keeping up while it needs less than this part of a slot's round, from the start of
 * its reads to the end of its writes. */
#define KEEPING_UP 0.5
/* Some jobs have only small works, which measure nothing. Their slots must not all be trials. */
#define UNUSED_TRIAL_PAUSE SECOND

unsigned compute_depth(const struct compute *compute)
{
    unsigned depth = 0;

    for (unsigned i = CPU + 1; i < compute->count; i++)
        if (!compute->instances[i].dropped)
            depth += compute->instances[i].engine->slots;
    return depth ? depth : compute->instances[CPU].engine->slots;
}

static unsigned rows_that_suit(const struct engine *engine, unsigned columns, size_t block_size)
{
    return MAX(MIN(engine->slot_bytes / columns, COLUMN_BYTES) / block_size, 1);
}

unsigned compute_max_rows(const struct compute *compute, unsigned columns, size_t block_size)
{
    unsigned rows = 1;

    for (unsigned i = 0; i < compute->count; i++)
        rows = MAX(rows, rows_that_suit(compute->instances[i].engine, columns, block_size));
    return rows;
}

struct ask {
    unsigned columns, rows;
    size_t block_size, row_bytes;
};

static bool can_take(const struct instance *instance, const struct ask *ask)
{
    return !instance->dropped && ask->row_bytes <= instance->engine->memory_bytes;
}

/* An engine shows its rate only if all its threads have something to do. */
static unsigned trial_rows(const struct instance *instance, const struct ask *ask)
{
    size_t threads = MAX(instance->engine->threads, 1);

    return MAX(pace_trial_bytes(&instance->pace, threads) / ask->row_bytes, threads);
}

static bool wants_trial(const struct compute *compute, const struct instance *instance,
                        const struct ask *ask)
{
    size_t bytes = MIN(trial_rows(instance, ask), ask->rows) * ask->row_bytes;

    return !instance->on_trial && loop_now(compute->loop) >= instance->next_trial &&
           pace_wants_trial(&instance->pace, loop_now(compute->loop), bytes);
}

static bool is_sooner(const struct instance *instance, const struct instance *other,
                      const struct ask *ask)
{
    size_t bytes = ask->row_bytes *
                   MIN(ask->rows, rows_that_suit(instance->engine, ask->columns, ask->block_size));
    double ours = pace_time(&instance->pace, instance->lent + bytes);
    double theirs = pace_time(&other->pace, other->lent + bytes);

    return ours == theirs ? instance->lent < other->lent : ours < theirs;
}

/* Sets the slot's engine, and whose trial it is, if anyone's. False if the engines are all still on
 * their first trials, so that there is nothing to go by. */
static bool choose(struct compute *compute, const struct ask *ask, struct slot *slot)
{
    unsigned rivals = compute->options.cpu_helps;
    struct instance *cpu = &compute->instances[CPU];

    *slot = (struct slot){.engine = CPU};
    for (unsigned i = CPU + 1; i < compute->count; i++)
        rivals += can_take(&compute->instances[i], ask);
    for (unsigned i = CPU + 1; i < compute->count && !slot->trial; i++) {
        struct instance *instance = &compute->instances[i];

        if (!can_take(instance, ask))
            continue;
        if (rivals > 1 && wants_trial(compute, instance, ask))
            slot->trial = instance;
        if (slot->trial || slot->engine == CPU ||
            is_sooner(instance, &compute->instances[slot->engine], ask))
            slot->engine = i;
    }
    if (slot->trial || slot->engine == CPU || rivals == 1)
        return true;
    if (compute->options.cpu_helps && (compute->cpu_is_missed || !pace_is_known(&cpu->pace)) &&
        wants_trial(compute, cpu, ask))
        slot->trial = cpu;

    const struct instance *instance = &compute->instances[slot->engine];

    return slot->trial || !instance->on_trial || instance->next_trial ||
           pace_is_known(&instance->pace) ||
           (compute->options.cpu_helps && pace_is_known(&cpu->pace));
}

static void end_trial(struct compute *compute, struct slot *slot)
{
    if (!slot->trial)
        return;
    slot->trial->on_trial = false;
    slot->trial = NULL;
    loop_wake(&compute->trial_ended);
}

/* Pages held by hung operations can leave room for only a smaller slot, or for none. */
static bool lend(struct compute *compute, const struct ask *ask, struct slot *slot)
{
    struct instance *instance = &compute->instances[slot->engine];

    slot->rows = MIN(ask->rows, rows_that_suit(instance->engine, ask->columns, ask->block_size));
    if (slot->trial) {
        slot->trial->on_trial = true;
        slot->rows = MIN(slot->rows, trial_rows(slot->trial, ask));
    }
    for (; slot->rows; slot->rows /= 2) {
        slot->bytes = ask->row_bytes * slot->rows;
        instance->lent += slot->bytes;
        slot->memory = arena_take(instance->arena, slot->bytes);
        slot->taken_at = loop_now(compute->loop);
        if (slot->memory)
            return true;
        instance->lent -= slot->bytes;
    }
    end_trial(compute, slot);
    return false;
}

int slot_take(struct compute *compute, unsigned columns, size_t block_size, unsigned rows,
              struct slot *slot)
{
    const struct ask ask = {columns, rows, block_size, columns * block_size};

    for (;;) {
        while (!choose(compute, &ask, slot))
            loop_wait(compute->loop, &compute->trial_ended, NEVER);
        if (slot->engine == CPU)
            break;

        bool taken = lend(compute, &ask, slot);

        if (!compute->instances[slot->engine].dropped) {
            if (taken)
                return 0;
            break;
        }
        if (taken)
            slot_give(compute, slot);
    }
    *slot = (struct slot){.engine = CPU};
    return lend(compute, &ask, slot) ? 0 : -ENOMEM;
}

void slot_give(struct compute *compute, struct slot *slot)
{
    struct instance *instance = &compute->instances[slot->engine];

    arena_give(instance->arena, slot->memory, slot->bytes);
    instance->lent -= slot->bytes;
    compute->slot_time = loop_now(compute->loop) - slot->taken_at;
    if (slot->trial)
        slot->trial->next_trial = loop_now(compute->loop) + UNUSED_TRIAL_PAUSE;
    end_trial(compute, slot);
    slot->memory = NULL;
}

struct instance *schedule_begin(struct compute *compute, struct slot *slot, size_t bytes)
{
    struct instance *device = &compute->instances[slot->engine], *cpu = &compute->instances[CPU];
    struct instance *instance = device->dropped ? cpu : slot->trial ?: device;
    int64_t now = loop_now(compute->loop);
    double time = pace_time(&device->pace, device->pace.queued + bytes);

    if (instance != cpu && !slot->trial && compute->options.cpu_helps) {
        int64_t round = MAX(now - slot->taken_at, compute->slot_time);

        compute->cpu_is_missed = time > KEEPING_UP * (double)round;
        if (compute->cpu_is_missed && pace_time(&cpu->pace, cpu->pace.queued + bytes) < time)
            instance = cpu;
    }
    slot->taken_over = instance == cpu;
    pace_begin(&instance->pace, now, bytes);
    return instance;
}

void schedule_end(struct compute *compute, struct slot *slot, struct instance *instance,
                  size_t bytes)
{
    pace_end(&instance->pace, loop_now(compute->loop), bytes, slot->trial == instance);
    end_trial(compute, slot);
}
