/* Who gets which batch, over engines of set speeds and a simulated clock. */
#include "tests/unit/computing.h"

#include "engine/cpu.h"
#include "runtime/loop.h"
#include "tests/rig/sim.h"

#define ENGINES 3
#define COLUMNS 4
#define ROWS 128
#define BATCH_BYTES (COLUMNS * ROWS * PAGE_BYTES)
#define SLOTS 5
#define ROUNDS 10 /* the pipeline drains after each, as it does at a checkpoint */
#define ROUND_ROWS (100 * ROWS)

/* One work after another. Its memory holds only zeros, whose checksum is known. */
struct timed_engine {
    struct engine engine;
    int64_t batch_time, first_delay, free_at;
};

struct rig {
    int64_t cpu, devices[ENGINES - 1], reading; /* for a batch; a device with 0 is absent */
    int64_t first_delay;                        /* of the devices' first works */
    int64_t writing;                            /* a batch */
    bool cpu_stays_out;
};

struct figures {
    double batches_a_second;
    double share[ENGINES];
};

static struct {
    struct sim *sim;
    struct compute *compute;
    struct timed_engine engines[ENGINES];
    int64_t reading, read_until, writing, written_until;
    unsigned rows_left;
} bed;

struct item {
    struct work *work;
    int64_t due;
};

static void finish_when_due(void *arg)
{
    static const uint8_t zeros[PAGE_BYTES];
    struct item *item = arg;
    struct work *work = item->work;
    uint64_t sum = XXH3_64bits(zeros, sizeof zeros);

    loop_wait(bed.sim->loop, NULL, item->due);
    for (size_t i = 0; i < work_columns(work) * work->rows; i++)
        work->sums[i] = sum;
    free(item);
    work->done.run(&work->done);
}

static void submit(struct engine *base, struct work *work)
{
    struct timed_engine *engine = CONTAINER_OF(base, struct timed_engine, engine);
    struct item *item = NEW(struct item, 1);
    int64_t runs = base->kind == ENGINE_CPU ? 1 : 2; /* a device's batch time includes the audit */

    engine->free_at =
        MAX(engine->free_at, bed.sim->now) + engine->first_delay +
        engine->batch_time * (int64_t)work_input_bytes(work) / (int64_t)BATCH_BYTES / runs;
    engine->first_delay = 0;
    *item = (struct item){work, engine->free_at};
    loop_spawn(bed.sim->loop, finish_when_due, item);
}

/* As a pass does: claims rows, and carries them in as many slots as that takes. */
static void carry_batches(void *arg, unsigned index)
{
    uint64_t sums[COLUMNS * ROWS];
    struct slot slot;

    (void)arg, (void)index;
    for (unsigned rows; (rows = MIN(bed.rows_left, ROWS));) {
        for (bed.rows_left -= rows; rows; rows -= slot.rows) {
            assert_int_equal(slot_take(bed.compute, COLUMNS, PAGE_BYTES, rows, &slot), 0);

            struct work work = {
                .inputs = COLUMNS, .rows = slot.rows, .block_size = PAGE_BYTES, .sums = sums};

            work_lay_out(&work, slot.memory);
            bed.read_until = MAX(bed.read_until, bed.sim->now) + bed.reading * slot.rows / ROWS;
            loop_wait(bed.sim->loop, NULL, bed.read_until);
            assert_int_equal(compute_run(bed.compute, &slot, &work), 0);
            bed.written_until =
                MAX(bed.written_until, bed.sim->now) + bed.writing * slot.rows / ROWS;
            loop_wait(bed.sim->loop, NULL, bed.written_until);
            slot_give(bed.compute, &slot);
        }
    }
}

static struct engine *make_engine(unsigned i, int64_t batch_time, int64_t first_delay)
{
    size_t bytes = (size_t)2 * SLOTS * BATCH_BYTES;

    bed.engines[i] = (struct timed_engine){
        .engine = fake_engine(i, bytes, BATCH_BYTES, 2 * SLOTS, submit),
        .batch_time = batch_time,
        .first_delay = first_delay,
    };
    return &bed.engines[i].engine;
}

static struct figures run(struct rig rig)
{
    struct compute_options options = {.timeout = 3600 * SECOND,
                                      .cpu_helps = rig.cpu && !rig.cpu_stays_out};
    struct engine *engines[ENGINES] = {make_engine(0, rig.cpu, 0)};
    struct pool *pool = pool_new(bed.sim->loop);
    struct figures figures = {0};
    int64_t start = bed.sim->now;
    unsigned count = 1;

    for (; count < ENGINES && rig.devices[count - 1]; count++)
        engines[count] = make_engine(count, rig.devices[count - 1], rig.first_delay);
    bed.compute = compute_new(bed.sim->loop, pool, &options, engines, count);
    bed.reading = rig.reading;
    bed.writing = rig.writing;
    bed.read_until = bed.written_until = 0;
    for (unsigned round = 0; round < ROUNDS; round++) {
        bed.rows_left = ROUND_ROWS;
        parallel(bed.sim->loop, compute_depth(bed.compute), carry_batches, NULL);
    }
    figures.batches_a_second =
        (double)ROUNDS * ROUND_ROWS / ROWS * SECOND / (double)(bed.sim->now - start);
    for (unsigned i = 0; i < count; i++) {
        assert_false(engine_stat(bed.compute, i, "dropped"));
        figures.share[i] = (double)engine_stat(bed.compute, i, "bytes") /
                           ((double)ROUNDS * ROUND_ROWS * COLUMNS * PAGE_BYTES);
    }
    assert_true(compute_free(bed.compute));
    pool_free(pool);
    return figures;
}

static void assert_at_least(double value, double least)
{
    if (value < least)
        fail_msg("%g is less than %g", value, least);
}

#define MS MILLISECOND

FIBER_TEST(the_rates_of_engines_add_up)
{
    assert_at_least(run((struct rig){.devices = {MS, MS}}).batches_a_second, 0.95 * 2000);
    assert_at_least(run((struct rig){.devices = {4 * MS, MS}}).batches_a_second, 0.95 * 1250);
    assert_at_least(run((struct rig){.cpu = MS / 2, .devices = {MS}}).batches_a_second,
                    0.95 * 3000);
    assert_at_least(run((struct rig){.cpu = 2 * MS, .devices = {MS, 2 * MS}}).batches_a_second,
                    0.95 * 2000);
}

static void assert_no_slower(struct rig with, struct rig without, int64_t reading)
{
    with.reading = without.reading = reading;
    assert_at_least(run(with).batches_a_second / run(without).batches_a_second, 0.98);
}

/* It may cost a short trial now and then, and a last batch that ends a little late. */
FIBER_TEST(a_slow_engine_does_not_slow_the_job)
{
    for (int64_t slow = 4 * MS; slow <= 64 * MS; slow *= 4) {
        for (int64_t reading = 0; reading <= 2 * MS; reading += MS) {
            const struct rig alone = {.devices = {MS}};

            assert_no_slower((struct rig){.devices = {MS, slow}}, alone, reading);
            assert_no_slower((struct rig){.devices = {slow, MS}}, alone, reading);
            assert_no_slower((struct rig){.cpu = MS, .devices = {slow}}, (struct rig){.cpu = MS},
                             reading);
            assert_no_slower((struct rig){.cpu = slow, .devices = {MS}},
                             (struct rig){.cpu = slow, .devices = {MS}, .cpu_stays_out = true},
                             reading);
        }
    }
}

FIBER_TEST(a_faster_cpu_stays_free_while_the_device_keeps_up)
{
    assert_at_least(run((struct rig){MS / 2, {MS}, .reading = 2 * MS}).share[1], 0.97);
}

/* Only as the pipeline fills again is the device behind. */
FIBER_TEST(so_it_does_while_the_writes_are_the_limit)
{
    assert_at_least(run((struct rig){MS / 2, {MS}, .writing = 2 * MS}).share[1], 0.9);
}

/* With the device alone, it would be 1000. */
FIBER_TEST(the_cpu_helps_a_device_that_is_a_little_slower_than_the_members)
{
    const int64_t members = MS * 4 / 5;

    assert_at_least(run((struct rig){MS, {MS}, .reading = members}).batches_a_second, 0.95 * 1250);
    assert_at_least(run((struct rig){MS, {MS}, .writing = members}).batches_a_second, 0.95 * 1250);
}

static void one_of_many_cores_is_spared_for_the_devices(void **state)
{
    (void)state;
    assert_int_equal(cpu_threads(16, 0, false), 16);
    assert_int_equal(cpu_threads(16, 0, true), 15);
    assert_int_equal(cpu_threads(16, 4, true), 4);
    assert_int_equal(cpu_threads(8, 256, true), 7);
    assert_int_equal(cpu_threads(7, 0, true), 7);
    assert_int_equal(cpu_threads(1, 0, true), 1);
    assert_int_equal(cpu_threads(1024, 0, true), MAX_CPU_THREADS);
}

FIBER_TEST(the_cpu_takes_nothing_unless_it_is_to_help)
{
    assert_at_least(
        run((struct rig){.cpu = MS, .devices = {50 * MS}, .cpu_stays_out = true}).share[1], 1);
}

FIBER_TEST(a_slow_start_is_forgiven)
{
    struct rig rig = {MS, {MS}, .reading = 5 * MS, .first_delay = 20 * MS};

    assert_at_least(run(rig).share[1], 0.85);
}

FIBER_TEST(slots_that_measure_nothing_do_not_stay_small)
{
    struct compute_options options = {.timeout = SECOND, .cpu_helps = true};
    struct engine *engines[] = {make_engine(0, MS, 0), make_engine(1, MS, 0)};
    struct pool *pool = pool_new(bed.sim->loop);
    struct compute *compute = compute_new(bed.sim->loop, pool, &options, engines, 2);
    unsigned small = 0;
    struct slot slot;

    for (unsigned i = 0; i < 100; i++) {
        assert_int_equal(slot_take(compute, COLUMNS, PAGE_BYTES, ROWS, &slot), 0);
        small += slot.rows < ROWS;
        slot_give(compute, &slot);
    }
    assert_int_equal(small, 2);
    assert_true(compute_free(compute));
    pool_free(pool);
}

static int set_up(void **state)
{
    bed.sim = sim_new(1, false);
    *state = bed.sim->loop;
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    sim_free(bed.sim);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(the_rates_of_engines_add_up),
        FIXTURE_TEST(a_slow_engine_does_not_slow_the_job),
        FIXTURE_TEST(a_faster_cpu_stays_free_while_the_device_keeps_up),
        FIXTURE_TEST(so_it_does_while_the_writes_are_the_limit),
        FIXTURE_TEST(the_cpu_helps_a_device_that_is_a_little_slower_than_the_members),
        cmocka_unit_test(one_of_many_cores_is_spared_for_the_devices),
        FIXTURE_TEST(the_cpu_takes_nothing_unless_it_is_to_help),
        FIXTURE_TEST(a_slow_start_is_forgiven),
        FIXTURE_TEST(slots_that_measure_nothing_do_not_stay_small),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
