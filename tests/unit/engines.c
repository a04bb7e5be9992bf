/* The real engines, through compute, against the reference. */
#include "tests/unit/computing.h"

#include "daemon/bench/bench.h"
#include "daemon/report/devices.h"
#include "tests/unit/unified.h"

#define MEMORY (64 * MIB)

static struct {
    const char *engine;
    struct loop *loop;
    struct pool *pool;
    struct compute *compute;
    uint64_t seed;
    unsigned running;
    struct waiters waiters;
} bed;

static void open_compute(void *arg)
{
    struct compute_options options = test_options(bed.engine, MEMORY);

    bed.compute = compute_open(bed.loop, bed.pool, &options, arg);
}

static int open_engine(void **state)
{
    struct error error;

    (void)state;
    bed.loop = loop_new(NULL);
    bed.pool = pool_new(bed.loop);
    loop_run(bed.loop, open_compute, &error);
    if (!bed.compute)
        print_error("%s\n", error.text);
    return bed.compute ? 0 : -1;
}

static int close_engine(void **state)
{
    (void)state;
    if (!bed.compute || !compute_free(bed.compute))
        return -1;
    pool_free(bed.pool);
    loop_free(bed.loop);
    return 0;
}

static int set_up(void **state)
{
    *state = bed.loop;
    return 0;
}

/* The CPU would cover for a wrong device, so it must be seen to have done nothing. */
static int tear_down(void **state)
{
    bool on_device = strcmp(bed.engine, "cpu") != 0;

    (void)state;
    if (engine_stat(bed.compute, on_device, "dropped") ||
        !engine_stat(bed.compute, on_device, "bytes"))
        return -1;
    return on_device && engine_stat(bed.compute, 0, "bytes") ? -1 : 0;
}

static void try_work(struct work work, bool scattered)
{
    struct slot slot;

    assert_int_equal(slot_take(bed.compute, work_columns(&work), work.block_size, work.rows, &slot),
                     0);
    work.rows = slot.rows;
    fill_work(&work, slot.memory, &bed.seed);
    if (scattered) {
        const uint8_t *first = work.input[0];

        work.input[0] = work.input[work.inputs - 1];
        work.input[work.inputs - 1] = work.output[0];
        work.output[0] = (uint8_t *)first;
    }
    assert_int_equal(compute_run(bed.compute, &slot, &work), 0);
    assert_work_is_right(&work);
    free(work.sums);
    slot_give(bed.compute, &slot);
}

static struct work shape(unsigned inputs, unsigned sources, unsigned outputs, unsigned rows,
                         size_t block_size)
{
    return (struct work){.inputs = inputs,
                         .sources = sources,
                         .outputs = outputs,
                         .rows = rows,
                         .block_size = block_size};
}

FIBER_TEST(every_block_size)
{
    for (size_t block_size = 4 * KIB; block_size <= MIB; block_size *= 2) {
        try_work(shape(3, 3, 2, 3, block_size), false);
        try_work(shape(1, 0, 0, 1000, block_size), false);
    }
}

FIBER_TEST(every_count_of_outputs)
{
    for (unsigned m = 1; m <= MAX_PARITY; m++) {
        struct work scrub = shape(7 + m, 7, m, 3, 8 * KIB);

        scrub.sums_only = true;
        try_work(scrub, false);
        try_work(shape(m + 3, m + 3, m, 2, 4 * KIB), true);
        try_work(shape(1, 1, m, 1, 4 * KIB), false);
    }
}

FIBER_TEST(the_widest_works)
{
    try_work(shape(MAX_DATA, MAX_DATA, 1, 1, 4 * KIB), false);
    try_work(shape(MAX_COLUMNS, MAX_DATA, MAX_PARITY, 2, 8 * KIB), false);
    try_work(shape(MAX_COLUMNS, 0, 0, 1, 128 * KIB), false);
}

/* On either side of the width at which the CPU works from copies of its sources. */
FIBER_TEST(wide_works_that_outgrow_a_cache)
{
    for (unsigned k = 14; k <= 15; k++) {
        struct work scrub = shape(k - 1, k - 4, 3, 3, 16 * KIB);

        scrub.sums_only = true;
        try_work(scrub, false);
        try_work(shape(k, k, 2, 3, 16 * KIB), false);
        try_work(shape(k, k, 2, 11, 4 * KIB), true);
    }
    try_work(shape(40, 32, 8, 3, 16 * KIB), true);
}

static void random_works(void *arg)
{
    (void)arg;
    for (unsigned round = 0; round < 4; round++) {
        unsigned k = 1 + next_random(&bed.seed) % 12, m = 1 + next_random(&bed.seed) % 4;

        try_work(shape(k, k, m, 1 + next_random(&bed.seed) % 40, 4 * KIB), round % 2);
    }
    bed.running--;
    loop_wake(&bed.waiters);
}

FIBER_TEST(more_works_at_once_than_slots)
{
    for (; bed.running < 2 * compute_depth(bed.compute); bed.running++)
        loop_spawn(bed.loop, random_works, NULL);
    while (bed.running)
        loop_wait(bed.loop, &bed.waiters, NEVER);
}

/* `order` has the k sources, and then the `lost` columns to restore. */
static void restore(const uint8_t *columns, unsigned k, const uint8_t *order, unsigned lost)
{
    struct work work = shape(k, k, lost, 1, PAGE_BYTES);
    struct slot slot;

    assert_int_equal(slot_take(bed.compute, k + lost, PAGE_BYTES, 1, &slot), 0);
    fill_work(&work, slot.memory, &bed.seed);
    for (size_t s = 0; s < k; s++)
        memcpy(slot.memory + s * PAGE_BYTES, columns + order[s] * PAGE_BYTES, PAGE_BYTES);
    matrix_decode(k, order, order + k, lost, work.matrix);
    assert_int_equal(compute_run(bed.compute, &slot, &work), 0);
    for (size_t o = 0; o < lost; o++)
        assert_memory_equal(work.output[o], columns + order[k + o] * PAGE_BYTES, PAGE_BYTES);
    free(work.sums);
    slot_give(bed.compute, &slot);
}

static unsigned restore_every_pattern(unsigned k, unsigned m)
{
    uint8_t *columns = reference_columns(k, m, PAGE_BYTES), order[MAX_COLUMNS];
    unsigned patterns = 0;

    for (unsigned mask = 1; mask < 1U << (k + m); mask++) {
        unsigned sources = 0, lost = 0;

        if (__builtin_popcount(mask) > (int)m)
            continue;
        for (unsigned c = 0; c < k + m; c++) {
            if (mask >> c & 1)
                order[k + lost++] = c;
            else if (sources < k)
                order[sources++] = c;
        }
        restore(columns, k, order, lost);
        patterns++;
    }
    free(columns);
    return patterns;
}

static void restore_random_patterns(unsigned k, unsigned m)
{
    uint8_t *columns = reference_columns(k, m, PAGE_BYTES), order[MAX_COLUMNS];

    for (unsigned round = 0; round < 64; round++) {
        shuffle(order, k + m, &bed.seed);
        restore(columns, k, order, round % 2 ? m : 1 + round / 2 % m);
    }
    free(columns);
}

FIBER_TEST(erasures_are_restored)
{
    assert_int_equal(restore_every_pattern(4, 2), 6 + 15);
    assert_int_equal(restore_every_pattern(5, 3), 8 + 28 + 56);
    restore_random_patterns(32, 8);
    restore_random_patterns(64, 16);
}

static void p_and_q_are_right_at_any_size_and_alignment(void **state)
{
    (void)state;
    for (unsigned round = 0; round < 12; round++) {
        struct work work = shape(1 + round % 3, 1 + round % 3, 2, round % 2 ? 1 : 9, 64 * KIB);
        uint8_t *memory = must(aligned_alloc(PAGE_BYTES, 3 * MIB));

        fill_work(&work, memory + (round < 6 ? 0 : 8), &bed.seed);
        matrix_encode(work.sources, 2, work.matrix);
        cpu_work(&work);
        assert_work_is_right(&work);
        free(work.sums);
        free(memory);
    }
}

/* Past the cache it goes a page at a time, if the blocks are whole pages. */
static void the_cpu_is_right_in_pieces(void **state)
{
    uint8_t *memory = must(aligned_alloc(PAGE_BYTES, 2 * MIB));

    (void)state;
    for (unsigned round = 0; round < 4; round++) {
        size_t block_size = round % 2 ? 16 * KIB : 16 * KIB + LINE_BYTES;
        struct work work = shape(round < 2 ? 33 : 36, 33, 3, 2, block_size);

        work.sums_only = work.inputs > work.sources;
        fill_work(&work, memory, &bed.seed);
        cpu_work(&work);
        assert_work_is_right(&work);
        free(work.sums);
    }
    free(memory);
}

/* Aligned outputs of such works bypass the caches. The line after the last must be left alone. */
static void the_cpu_is_right_in_works_that_no_cache_holds(void **state)
{
    static const struct {
        unsigned k, m, shift; /* of the last output */
        bool sums_only;
    } cases[] = {{8, 2, 0, false}, {8, 2, 8, false}, {20, 3, 16, false}, {8, 2, 0, true}};
    uint8_t *memory = must(aligned_alloc(PAGE_BYTES, 2 * FLOOD_BYTES));

    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        unsigned k = cases[i].k, m = cases[i].m, rows = FLOOD_BYTES / k / (16 * KIB) + 1;
        struct work work = shape(k, k, m, rows, 16 * KIB);

        fill_work(&work, memory, &bed.seed);
        work.sums_only = cases[i].sums_only;
        work.output[m - 1] += cases[i].shift;

        uint8_t *after =
            work.sums_only ? work.output[0] : work.output[m - 1] + work_column_bytes(&work);

        memset(after, 0, LINE_BYTES);
        cpu_work_rows(&work, 3, rows - 3);
        cpu_work_rows(&work, 0, 3);
        assert_work_is_right(&work);
        assert_memory_equal(after, (uint8_t[LINE_BYTES]){0}, LINE_BYTES);
        free(work.sums);
    }
    free(memory);
}

static void arenas_stay_within_memory(void **state)
{
    json_int_t total = engine_stat(bed.compute, 0, "memory_bytes");

    (void)state;
    if (strcmp(bed.engine, "cpu") != 0)
        total += engine_stat(bed.compute, 1, "memory_bytes");
    assert_in_range(total, MEMORY / 2, MEMORY);
}

static void devices_shows_which_is_used(void **state)
{
    struct compute_options options = test_options(bed.engine, MEMORY);
    json_t *report = devices_report(&options), *device;
    unsigned used = 0;
    size_t i;

    (void)state;
    json_array_foreach (json_object_get(report, "devices"), i, device) {
        if (json_is_true(json_object_get(device, "used"))) {
            const char *key = options.choice == CHOOSE_GPU ? "kind" : "id";

            assert_string_equal(json_string_value(json_object_get(device, key)), bed.engine);
            used++;
        }
    }
    assert_true(used > 0);
    json_decref(report);
}

static void bench_measures_and_checks(void **state)
{
    struct compute_options options = test_options(bed.engine, 4 * MIB);
    struct bench_options plan = {.k = 3, .m = 2, .block_size = 4 * KIB, .duration = MILLISECOND};
    struct error error;
    json_t *report = bench_report(&options, &plan, &error);
    json_t *result = json_array_get(json_object_get(report, "results"), 0);
    bool on_device = options.choice != CHOOSE_CPU;

    (void)state;
    assert_true(json_is_true(json_object_get(result, "checked")));
    assert_true(json_real_value(json_object_get(result, "rate")) > 0);
    assert_int_equal(json_real_value(json_object_get(result, "link_rate")) > 0, on_device);
    assert_int_equal(json_array_size(json_object_get(result, "timeline")) > 0, on_device);
    json_decref(report);

    plan.block_size = MIB;
    assert_null(bench_report(&options, &plan, &error));
    assert_non_null(strstr(error.text, "memory setting"));
    plan.m = MAX_PARITY + 1;
    assert_null(bench_report(&options, &plan, &error));
    assert_int_equal(error.outcome, OUTCOME_USAGE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(every_block_size),
        FIXTURE_TEST(every_count_of_outputs),
        FIXTURE_TEST(the_widest_works),
        FIXTURE_TEST(wide_works_that_outgrow_a_cache),
        FIXTURE_TEST(more_works_at_once_than_slots),
        FIXTURE_TEST(erasures_are_restored),
        cmocka_unit_test(arenas_stay_within_memory),
        cmocka_unit_test(devices_shows_which_is_used),
        cmocka_unit_test(bench_measures_and_checks),
    };
    const struct CMUnitTest once[] = {
        cmocka_unit_test(p_and_q_are_right_at_any_size_and_alignment),
        cmocka_unit_test(the_cpu_is_right_in_pieces),
        cmocka_unit_test(the_cpu_is_right_in_works_that_no_cache_holds),
    };
    int failed = cmocka_run_group_tests(once, NULL, NULL);

    bed.engine = "cpu";
    failed += cmocka_run_group_tests_name(bed.engine, tests, open_engine, close_engine);
    bed.engine = test_engine();
    failed += cmocka_run_group_tests_name("own memory", tests, open_engine, close_engine);
    claims_unified = true;
    return failed + cmocka_run_group_tests_name("shared memory", tests, open_engine, close_engine);
}
