/* What the tests of the code, the engines and the codec have in common. */
#pragma once

#include "daemon/report/counters.h"
#include "engine/compute.h"
#include "engine/selftest.h"
#include "runtime/util.h"
#include "tests/rig/reference.h"
#include "tests/rig/unit.h"

#include <xxhash.h>

static inline uint8_t reference_times(uint8_t a, uint8_t b)
{
    unsigned product = 0;

    for (int bit = 7; bit >= 0; bit--) {
        product <<= 1;
        if (product & 0x100)
            product ^= 0x11d;
        if (b >> bit & 1)
            product ^= a;
    }
    return product;
}

static inline uint8_t reference_element(unsigned r, unsigned c)
{
    uint8_t element = 0;

    reference_add(&element, r, c, (uint8_t[]){1}, 1);
    return element;
}

/* k columns of noise and then their m parities, end to end. The caller frees them. */
static inline uint8_t *reference_columns(unsigned k, unsigned m, size_t bytes)
{
    uint8_t *columns = NEW(uint8_t, (k + m) * bytes + 8);

    fill_with_noise(columns, round_up(k * bytes, 8), bytes * k + m);
    memset(columns + k * bytes, 0, m * bytes);
    for (unsigned r = 0; r < m; r++)
        for (unsigned c = 0; c < k; c++)
            reference_add(columns + (k + r) * bytes, r, c, columns + c * bytes, bytes);
    return columns;
}

static inline void assert_sums(const uint64_t *sums, const uint8_t *blocks, size_t block_size,
                               size_t count)
{
    for (size_t i = 0; i < count; i++)
        assert_int_equal(sums[i], XXH3_64bits(blocks + i * block_size, block_size));
}

static inline void assert_work_is_right(const struct work *work)
{
    size_t bytes = work_column_bytes(work), rows = work->rows;

    for (size_t i = 0; i < work->inputs; i++)
        assert_sums(work->sums + i * rows, work->input[i], work->block_size, rows);
    for (size_t o = 0; o < work->outputs; o++) {
        uint8_t *output = NEW(uint8_t, bytes);

        for (size_t s = 0; s < work->sources; s++)
            reference_add_multiple(output, work->matrix[o * work->sources + s], work->input[s],
                                   bytes);
        assert_sums(work->sums + (work->inputs + o) * rows, output, work->block_size, rows);
        if (!work->sums_only)
            assert_true(memcmp(work->output[o], output, bytes) == 0);
        free(output);
    }
}

static inline uint64_t next_random(uint64_t *seed)
{
    uint64_t value;

    fill_with_noise((uint8_t *)&value, sizeof value, ++*seed);
    return value;
}

/* The numbers below `count`, in a random order. */
static inline void shuffle(uint8_t *numbers, unsigned count, uint64_t *seed)
{
    for (unsigned i = 0; i < count; i++) {
        unsigned other = next_random(seed) % (i + 1);

        numbers[i] = i;
        numbers[i] = numbers[other];
        numbers[other] = i;
    }
}

/* Gives `work`, whose shape is set, noise for a matrix and for inputs in `memory`, and new sums. */
static inline void fill_work(struct work *work, uint8_t *memory, uint64_t *seed)
{
    fill_with_noise(memory, work_input_bytes(work), next_random(seed));
    fill_with_noise(work->matrix, sizeof work->matrix, next_random(seed));
    work_lay_out(work, memory);
    work->sums = NEW(uint64_t, work_columns(work) * work->rows);
}

static inline void fake_engine_free(struct engine *engine)
{
    free(engine->memory);
}

/* The `index`-th engine for compute_new(), with zeros in its memory. The first is the CPU. */
static inline struct engine fake_engine(unsigned index, size_t bytes, size_t slot_bytes,
                                        unsigned slots,
                                        void (*submit)(struct engine *, struct work *))
{
    return (struct engine){.name = "fake",
                           .kind = index ? ENGINE_GPU : ENGINE_CPU,
                           .memory = memset(must(aligned_alloc(PAGE_BYTES, bytes)), 0, bytes),
                           .memory_bytes = bytes,
                           .slot_bytes = slot_bytes,
                           .slots = slots,
                           .submit = submit,
                           .free = fake_engine_free};
}

/* The device under test: GPURAID_TEST_ENGINE is "gpu" or "opencl:P.D". */
static inline const char *test_engine(void)
{
    const char *engine = getenv("GPURAID_TEST_ENGINE");

    return engine ? engine : "opencl:0.0";
}

static inline struct compute_options test_options(const char *engine, size_t memory)
{
    struct compute_options options = {.memory = memory, .timeout = 60 * SECOND};
    char *dot;

    if (strncmp(engine, "opencl:", 7) != 0) {
        options.choice = strcmp(engine, "cpu") == 0 ? CHOOSE_CPU : CHOOSE_GPU;
        return options;
    }
    options.choice = CHOOSE_LISTED;
    options.device_count = 1;
    options.devices[0].platform = strtoul(engine + 7, &dot, 10);
    assert_int_equal(*dot, '.');
    options.devices[0].device = strtoul(dot + 1, NULL, 10);
    return options;
}

/* A number from compute_stats(), or for "dropped" whether the engine is. */
static inline json_int_t engine_stat(const struct compute *compute, size_t engine, const char *key)
{
    json_t *stats = compute_stats(compute), *entry = json_array_get(stats, engine);

    assert_non_null(entry);

    json_int_t value = json_integer_value(json_object_get(entry, key));

    if (strcmp(key, "dropped") == 0)
        value = strcmp(json_string_value(json_object_get(entry, "state")), key) == 0;
    json_decref(stats);
    return value;
}
