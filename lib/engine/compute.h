/*
 * The engines of a process, and the distrust of them: it lends slots, runs work, checks a device's
 * results, and drops a device that fails, hangs or miscalculates. Loop thread only.
 */
#pragma once

#include "engine/trace.h"
#include "runtime/error.h"
#include "runtime/pool.h"

#define MAX_DEVICES 16
#define LARGE_WORK_BYTES ((size_t)256 * 1024)
#define SPECIAL_BYTES (256 * MIB) /* less is not worth a compiler's time */

enum engine_choice {
    CHOOSE_AUTO, /* every GPU, and the CPU */
    CHOOSE_CPU,
    CHOOSE_GPU,    /* every GPU; none is an error */
    CHOOSE_LISTED, /* `devices`, of any type */
};

struct compute_options {
    enum engine_choice choice;
    unsigned device_count;
    struct {
        unsigned platform, device;
    } devices[MAX_DEVICES];
    bool cpu_helps;       /* it takes the batches that the devices cannot keep up with */
    unsigned cpu_threads; /* at most; 0: as the cores allow */
    bool verify_all;
    uint64_t special_bytes; /* of input, after which a matrix gets a kernel of its own; 0: never */
    size_t memory;          /* for slots, over all engines */
    size_t device_memory;   /* the most of that for one device; 0: as much as is useful */
    size_t live_bytes;      /* for compute_live_memory() */
    size_t large_bytes;     /* the least input for which compute_offer() uses a device */
    int64_t timeout;        /* for one work on a device */
    /* Told once of each device that is dropped, besides the log. May be NULL. Must not wait. */
    void (*dropped)(void *arg, const char *engine, const char *cause);
    void *arg;
};

struct compute;
struct instance;

/* Opens the chosen engines, and logs which. A device that is absent, or fails its known-answer
 * test, is dropped; that is an error only if CHOOSE_GPU is left with none. Waits. */
struct compute *compute_open(struct loop *loop, struct pool *pool,
                             const struct compute_options *options, struct error *error);
/* The same over given engines, of which the first is the CPU. Takes them over. Waits. */
struct compute *compute_new(struct loop *loop, struct pool *pool,
                            const struct compute_options *options, struct engine **engines,
                            unsigned count);
/* Every slot must be back. Returns false if a hung device could still post to the loop, in which
 * case the caller must free neither the loop nor the pool. */
bool compute_free(struct compute *compute);
/* Is a kernel being built? Then compute_free() would wait for the compiler. */
bool compute_is_compiling(const struct compute *compute);

/* Memory in which one batch is read, computed and written. It belongs to one engine. */
struct slot {
    uint8_t *memory;
    size_t bytes;
    unsigned rows;
    struct trace *trace; /* or NULL */
    unsigned batch;      /* its number there */

    /* Private. */
    unsigned engine;
    int64_t taken_at;
    struct instance *trial; /* the engine that it is to measure, or NULL */
    bool taken_over;
};

/* How many slots a job should keep in flight, and the most rows that one of them will hold. */
unsigned compute_depth(const struct compute *compute);
unsigned compute_max_rows(const struct compute *compute, unsigned columns, size_t block_size);

/* Chooses an engine, and lends room for `columns` columns of 1 to `rows` rows: as many as suit it.
 * Waits. -ENOMEM if no engine has room for one row. Hold one slot at a time in a fiber. */
int slot_take(struct compute *compute, unsigned columns, size_t block_size, unsigned rows,
              struct slot *slot);
void slot_give(struct compute *compute, struct slot *slot);

/* Has what is done in the slot recorded as the next batch of `trace`, unless that is NULL. */
static inline void slot_trace(struct slot *slot, struct trace *trace)
{
    slot->trace = trace;
    slot->batch = trace ? trace->batches++ : 0;
}

/*
 * Does `work`, whose columns lie in `slot`, on the slot's engine or on the CPU, and waits. Nothing
 * else may touch the slot meanwhile. A device's results are checked before this returns: by an
 * audit on the device (see check.h), and by the CPU, which recomputes its first work in full and
 * then a 512th of each (or all). If the device fails or is caught, the CPU does the work again.
 * -EAGAIN means that the device hung and may yet write to the slot: give the slot back and start
 * the batch again. `work` and its sums are never kept.
 */
int compute_run(struct compute *compute, struct slot *slot, struct work *work);
/* `live_bytes` that a device has pinned, for clients' bytes; or NULL. */
uint8_t *compute_live_memory(const struct compute *compute);
/*
 * Does `work`, whose outputs are kept, and waits. A large one in `slot` is scheduled as above. A
 * large one in live memory goes to a device, and is checked in the same way; but where the CPU
 * helps, only if the device can be expected to end within the work's `patience`. The CPU does the
 * rest. -EAGAIN as above.
 */
int compute_offer(struct compute *compute, struct slot *slot, struct work *work);
/* Does `work`, in any memory, on the CPU. Waits, unless it is small. It cannot fail. */
void compute_run_on_cpu(struct compute *compute, struct work *work);

/* The caller has caught the slot's latest work in a wrong result. Drops its engine, unless it is
 * the CPU. With no slot, it was a device's work in live memory. */
void compute_blacklist(struct compute *compute, const struct slot *slot, const char *cause);
/* Did the CPU do that work? */
bool slot_on_cpu(const struct slot *slot);
/* How many devices have been caught miscalculating. A rise makes earlier work suspect. */
unsigned compute_caught(const struct compute *compute);
