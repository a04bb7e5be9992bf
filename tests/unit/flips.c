/*
 * One bit is flipped on a real device, at each stage and at random places, with default settings.
 * GPURAID_TEST_FLIPS is how many times for each stage, and GPURAID_TEST_SEED says where.
 */
#include "tests/unit/computing.h"

#include "engine/cpu.h"
#include "engine/opencl.h"
#include "gpuraid.h"
#include "runtime/log.h"
#include "tests/driver/flips.h"
#include "tests/rig/sim.h"
#include "tests/unit/unified.h"

#include <limits.h>
#include <unistd.h>

#define MEMORY (16 * MIB)
#define CODEC_BYTES (40 * KIB)
#define CODEC_CALLS 4
#define CODEC_ONE_IN 30 /* each of its rounds opens the device again, so it has fewer */

/* The works of a sync, a scrub, a search for changes, and a client's write. */
static const struct shape {
    unsigned inputs, sources, outputs;
    bool sums_only, offered;
} shapes[] = {{8, 8, 2, false, false},
              {6, 4, 2, true, false},
              {3, 0, 0, false, false},
              {4, 4, 3, false, true}};

static struct {
    struct loop *loop;
    struct engine *engines[2]; /* the CPU and the device, which outlive each round's `compute` */
    void (*free[2])(struct engine *engine);
    uint64_t seed;
    unsigned rounds, drops;
} bed;

static void keep(struct engine *engine)
{
    (void)engine;
}

static void count_drop(void *arg, const char *engine, const char *cause)
{
    (void)arg, (void)engine;
    assert_non_null(strstr(cause, "miscalculated"));
    bed.drops++;
}

static void run_work(struct compute *compute, const struct shape *shape, unsigned rows,
                     size_t block_size)
{
    struct work work = {.inputs = shape->inputs,
                        .sources = shape->sources,
                        .outputs = shape->outputs,
                        .sums_only = shape->sums_only,
                        .rows = rows,
                        .block_size = block_size};
    struct slot slot;

    assert_int_equal(slot_take(compute, work_columns(&work), block_size, rows, &slot), 0);
    assert_int_equal(slot.rows, rows);
    fill_work(&work, shape->offered ? compute_live_memory(compute) : slot.memory, &bed.seed);
    fill_with_noise(work.matrix, sizeof work.matrix, shape->inputs);
    if (shape->offered)
        slot_give(compute, &slot);
    assert_int_equal(shape->offered ? compute_offer(compute, NULL, &work)
                                    : compute_run(compute, &slot, &work),
                     0);
    if (!shape->offered)
        slot_give(compute, &slot);
    assert_work_is_right(&work);
    free(work.sums);
    /* The thread that builds a kernel tests it on the device, and must get no flip. */
    flips.stage = FLIP_NOTHING;
    while (compute_is_compiling(compute))
        usleep(1000);
}

/* The first work, which the CPU checks in full, only counts the chances that the stage gets.
 * Returns whether it had any. */
static bool flip_in_work(enum flip_stage stage)
{
    const struct compute_options options = {.timeout = 60 * SECOND, .dropped = count_drop};
    const struct shape *shape = &shapes[next_random(&bed.seed) % COUNT_OF(shapes)];
    unsigned rows = 1 + next_random(&bed.seed) % 5;
    size_t block_size = PAGE_BYTES << next_random(&bed.seed) % 4;
    struct pool *pool = pool_new(bed.loop);
    struct compute *compute = compute_new(bed.loop, pool, &options, bed.engines, 2);
    bool is_bad_cell = stage >= FLIP_BAD_INPUT_CELL;

    bed.drops = 0;
    flips_arm(is_bad_cell ? FLIP_NOTHING : stage, UINT_MAX, 0);
    run_work(compute, shape, rows, block_size);
    assert_int_equal(bed.drops, 0);

    unsigned chances = is_bad_cell ? 1 : flips.chances;

    if (chances) {
        unsigned chosen = next_random(&bed.seed) % chances;

        flips_arm(stage, chosen, next_random(&bed.seed));
        run_work(compute, shape, rows, block_size);
        assert_int_equal(bed.drops, flips.flipped > 0);
        assert_int_equal(engine_stat(compute, 1, "errors") > 0, flips.flipped > 0);
    }
    assert_true(compute_free(compute));
    pool_free(pool);
    return flips.flipped;
}

FIBER_TEST(every_flip_in_a_job_or_a_volume_is_caught)
{
    for (enum flip_stage stage = FLIP_UPLOAD; stage < FLIP_STAGES; stage++) {
        unsigned caught = 0;

        for (unsigned round = 0; caught < bed.rounds; round++) {
            assert_true(round < 100 + 10 * bed.rounds);
            caught += flip_in_work(stage);
        }
        print_message("%s: %u flips, all caught\n", flip_names[stage], caught);
    }
}

/* With `direct`, several calls are on the device at once, and it reads the library's buffer. */
static void encode(struct gpuraid *codec, const uint8_t *columns, const uint8_t *direct)
{
    static uint8_t parity[CODEC_CALLS][2][CODEC_BYTES];
    const uint8_t *from = direct ?: columns;
    const void *data[] = {from, from + CODEC_BYTES, from + 2 * CODEC_BYTES};
    unsigned calls = direct ? CODEC_CALLS : 1;
    uint64_t ticket = 0;

    memset(parity, 0, sizeof parity);
    for (unsigned i = 0; i < calls; i++) {
        void *outputs[] = {parity[i][0], parity[i][1]};

        assert_int_equal(direct ? gpuraid_submit_encode(codec, data, outputs, CODEC_BYTES, &ticket)
                                : gpuraid_encode(codec, data, outputs, CODEC_BYTES),
                         0);
    }
    assert_int_equal(gpuraid_wait(codec, ticket), 0);
    for (unsigned i = 0; i < calls; i++)
        assert_memory_equal(parity[i], columns + 3 * CODEC_BYTES, sizeof parity[i]);
    assert_memory_equal(from, columns, 3 * CODEC_BYTES);
}

static void flip_in_codec(enum flip_stage stage, const uint8_t *columns, bool is_direct)
{
    bool is_bad_cell = stage >= FLIP_BAD_INPUT_CELL;
    struct gpuraid *codec;
    void *direct = NULL;

    assert_int_equal(gpuraid_open(&codec, 3, 2, test_engine()), 0);
    if (is_direct) {
        assert_int_equal(gpuraid_alloc(codec, &direct, 3 * CODEC_BYTES), 0);
        memcpy(direct, columns, 3 * CODEC_BYTES);
    }
    flips_arm(is_bad_cell ? FLIP_NOTHING : stage, UINT_MAX, 0);
    encode(codec, columns, direct);
    assert_null(gpuraid_fault(codec));

    unsigned chosen = next_random(&bed.seed) % MAX(flips.chances, 1);

    flips_arm(stage, chosen, next_random(&bed.seed));
    encode(codec, columns, direct);
    flips.stage = FLIP_NOTHING;
    assert_true(flips.flipped);
    assert_string_equal(gpuraid_engine(codec), "cpu");
    assert_non_null(strstr(gpuraid_fault(codec), "miscalculated"));
    gpuraid_close(codec);
}

static void every_flip_in_the_library_is_caught(void **state)
{
    uint8_t *columns = reference_columns(3, 2, CODEC_BYTES);
    unsigned rounds = 2 * divide_up(bed.rounds, CODEC_ONE_IN);

    (void)state;
    for (enum flip_stage stage = FLIP_UPLOAD; stage < FLIP_STAGES; stage++)
        for (unsigned round = 0; round < rounds; round++)
            flip_in_codec(stage, columns, round % 2);
    print_message("%u flips at each stage, all caught\n", rounds);
    free(columns);
}

static int open_engines(void **state)
{
    struct compute_options options = test_options(test_engine(), MEMORY);
    struct device_list list;
    struct error error;
    unsigned i = 0;

    *state = bed.loop = loop_new(NULL);
    options.live_bytes = 2 * MIB;
    options.special_bytes = 8 * MIB;
    platform_list(&list);
    while (i < list.count && !platform_chosen(&options, &list.devices[i]))
        i++;
    assert_true(i < list.count);
    bed.engines[0] = cpu_engine_new(bed.loop, MEMORY, 1, &error);
    bed.engines[1] = opencl_engine_new(bed.loop, &list.devices[i], MEMORY, &options, &error);
    for (i = 0; i < 2; i++) {
        assert_non_null(bed.engines[i]);
        bed.free[i] = bed.engines[i]->free;
        bed.engines[i]->free = keep;
    }
    print_message("on %s\n", bed.engines[1]->name);
    return 0;
}

static int close_engines(void **state)
{
    (void)state;
    for (unsigned i = 0; i < 2; i++)
        bed.free[i](bed.engines[i]);
    loop_free(bed.loop);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_flip_in_a_job_or_a_volume_is_caught),
        cmocka_unit_test(every_flip_in_the_library_is_caught),
    };
    static const char *const kinds[] = {"with ECC", "without ECC", "sharing the host's memory"};
    int failed = 0;

    log_setup(LOG_CRIT, false);
    bed.seed = setting("GPURAID_TEST_SEED", 1) << 32;
    bed.rounds = setting("GPURAID_TEST_FLIPS", 12);
    for (unsigned kind = 0; kind < COUNT_OF(kinds); kind++) {
        claims_ecc = kind == 0;
        claims_unified = kind == 2;
        print_message("A device %s\n", kinds[kind]);
        failed += cmocka_run_group_tests(tests, open_engines, close_engines);
    }
    return failed;
}
