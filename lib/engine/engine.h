/* An engine multiplies a matrix by columns and takes checksums. It knows nothing of arrays. */
#pragma once

#include "engine/matrix.h"
#include "runtime/loop.h"
#include "runtime/util.h"

/* What a device does with a work, in order. */
enum stage {
    STAGE_UPLOAD,
    STAGE_KERNEL,
    STAGE_DOWNLOAD,
    STAGES,
};

/* On the loop's clock. */
struct interval {
    int64_t start, end;
};

/*
 * outputs = matrix x the first `sources` inputs, and the XXH3-64 of each block of every input and
 * output. A column is `rows` blocks, end to end. With no outputs it only takes checksums.
 */
struct work {
    unsigned inputs;  /* 1 to MAX_COLUMNS */
    unsigned sources; /* at most `inputs` and MAX_DATA; at least 1 if there are outputs */
    unsigned outputs; /* 0 to MAX_PARITY */
    unsigned rows;
    size_t block_size; /* a power of two, 4 KiB to 1 MiB; the CPU takes any multiple of 64 */
    bool sums_only;    /* only the outputs' checksums are wanted; `output` is unused */
    const uint8_t *input[MAX_COLUMNS];
    uint8_t *output[MAX_PARITY];
    uint8_t matrix[MAX_PARITY * MAX_DATA]; /* `outputs` by `sources` */
    uint64_t *sums; /* [column * rows + row], with the inputs' columns before the outputs' */
    bool audit; /* it checks an earlier work, so a device does it in other memory, in another order
                 */
    bool timed; /* a device is to fill in `times` */
    struct interval times[STAGES];
    int64_t patience; /* a delay that costs its caller little, or 0 */
    bool by_device;   /* set by `compute`: the results are a device's */

    /* From submit() until `done` runs, the engine owns the work and all that it points to. */
    int result; /* 0 or -errno; -EILSEQ if the engine has caught its own device miscalculating */
    struct completion done;
};

static inline bool work_block_size_valid(size_t bytes)
{
    return bytes >= 4096 && bytes <= 1048576 && (bytes & (bytes - 1)) == 0;
}

static inline size_t work_columns(const struct work *work)
{
    return (size_t)work->inputs + work->outputs;
}

static inline size_t work_column_bytes(const struct work *work)
{
    return work->rows * work->block_size;
}

static inline size_t work_input_bytes(const struct work *work)
{
    return work->inputs * work_column_bytes(work);
}

/* Most of a work is unused room, which is not worth touching: these set or copy only the rest. */
static inline void work_begin(struct work *work, size_t block_size, unsigned rows, bool sums_only)
{
    work->inputs = work->sources = work->outputs = 0;
    work->block_size = block_size;
    work->rows = rows;
    work->sums_only = sums_only;
    work->audit = false;
    work->timed = work->by_device = false;
    work->patience = 0;
    work->result = 0;
}

static inline void work_copy(struct work *to, const struct work *from)
{
    work_begin(to, from->block_size, from->rows, from->sums_only);
    to->inputs = from->inputs;
    to->sources = from->sources;
    to->outputs = from->outputs;
    to->sums = from->sums;
    to->audit = from->audit;
    to->patience = from->patience;
    memcpy(to->input, from->input, from->inputs * sizeof *from->input);
    memcpy(to->output, from->output, from->outputs * sizeof *from->output);
    memcpy(to->matrix, from->matrix, (size_t)from->outputs * from->sources);
}

/* Puts the inputs and then the outputs end to end, which is how they reach a device fastest. */
static inline void work_lay_out(struct work *work, uint8_t *memory)
{
    for (size_t i = 0; i < work->inputs; i++)
        work->input[i] = memory + i * work_column_bytes(work);
    for (size_t o = 0; o < work->outputs && !work->sums_only; o++)
        work->output[o] = memory + (work->inputs + o) * work_column_bytes(work);
}

enum engine_kind {
    ENGINE_CPU,
    ENGINE_OPENCL, /* an OpenCL device that is not a GPU */
    ENGINE_GPU,
};

static inline const char *engine_kind_name(enum engine_kind kind)
{
    return kind == ENGINE_CPU ? "cpu" : kind == ENGINE_GPU ? "gpu" : "opencl";
}

/* Owned by the `compute` that it is given to. Loop thread only; its workers are its own affair. */
struct engine {
    char id[32]; /* "cpu" or "opencl:P.D" */
    char name[128];
    enum engine_kind kind;
    uint8_t *memory; /* page-aligned, and pinned for a device; slots are cut from it */
    size_t memory_bytes;
    uint8_t *live_memory; /* more of the same, or NULL; it is for clients' bytes, not for slots */
    size_t live_bytes;
    size_t slot_bytes; /* the most that one work's inputs and outputs should span */
    unsigned slots;    /* how many works keep it busy */
    unsigned threads;  /* the CPU's; 0 for a device */

    /* Never blocks. Posts `work->done` to the loop when it has finished or failed. */
    void (*submit)(struct engine *engine, struct work *work);
    /* Is a kernel being built in the background? May be NULL. */
    bool (*is_compiling)(struct engine *engine);
    /* Called only when no work is in flight. */
    void (*free)(struct engine *engine);
};

#define MAX_CPU_THREADS 256
#define MIN_SLOTS 3 /* one to read into, one to compute and one to write */

/* Up to `most` slots, but not so many that they hold less than `least_bytes` each. */
static inline void engine_cut_slots(struct engine *engine, unsigned most, size_t least_bytes,
                                    size_t most_bytes)
{
    engine->slots = MAX(MIN(engine->memory_bytes / least_bytes, most), MIN_SLOTS);
    engine->slot_bytes = MIN(engine->memory_bytes / engine->slots, most_bytes);
}

#define LINE_BYTES 64  /* of a cache */
#define TABLE_BYTES 32 /* of ISA-L's tables, for each element of a matrix */

/* Outputs bypass the caches when there is more input than this. The CPU's own slots hold less, so
 * it is for the batches that it takes over from a device. */
#define FLOOD_BYTES (16 * MIB)

/* Does the work on the calling thread, with ISA-L and libxxhash. Any thread. After a thread's first
 * work, one allocates only if it is `sums_only` or has more input than a core's cache holds. */
void cpu_work(struct work *work);
/* Only `count` of its rows. Threads may do different rows at once. */
void cpu_work_rows(const struct work *work, unsigned first, unsigned count);
