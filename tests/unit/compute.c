/* compute over fake engines, on one thread with a simulated clock. */
#include "tests/unit/computing.h"

#include "engine/check.h"
#include "engine/instance.h"
#include "runtime/log.h"
#include "tests/rig/sim.h"

#include <errno.h>

#define ARENA_BYTES (4 * MIB)
#define TIMEOUT (30 * SECOND)
#define ROWS 16

enum fault {
    NO_FAULT,
    FAILS,
    HANGS,
    DOES_NOTHING,
    WRONG_PRODUCT, /* with checksums that match it */
    WRONG_SUMS,
    FLIPS_OUTPUT,  /* one bit, after the checksums are taken */
    FLIPS_PRODUCT, /* one bit, before */
    FLIPS_SUM,
};

#define FIRST_FLIP FLIPS_OUTPUT /* it and those after it strike once */

enum purpose {
    SYNC,
    SCRUB,
    SURVEY
};

struct fake {
    struct engine engine;
    enum fault fault;
    unsigned sound_works; /* before the fault sets in */
    struct work *held;
    int64_t delay; /* that each work adds to the clock */
};

static struct {
    struct sim *sim;
    uint64_t seed;
    struct loop *loop;
    struct pool *pool;
    struct compute *compute;
    struct fake fakes[3]; /* the CPU, and up to two devices */
    unsigned drops;
} bed;

static void miscalculate(struct work *work, enum fault fault)
{
    size_t sums = work_columns(work) * work->rows;
    struct work wrong = *work;

    for (size_t o = 0; fault == WRONG_PRODUCT && o < work->outputs; o++)
        wrong.matrix[o * work->sources] ^= 1;
    cpu_work(&wrong);
    for (size_t i = 0; fault == WRONG_SUMS && i < sums; i++)
        work->sums[i]++;
    if (fault == FLIPS_SUM)
        work->sums[next_random(&bed.seed) % sums] ^= 1;
    if (fault == FLIPS_OUTPUT || fault == FLIPS_PRODUCT) {
        size_t o = next_random(&bed.seed) % work->outputs, row = next_random(&bed.seed) % ROWS;
        uint8_t *block = work->output[o] + row * work->block_size;

        block[next_random(&bed.seed) % work->block_size] ^= 4;
        if (fault == FLIPS_PRODUCT)
            work->sums[(work->inputs + o) * ROWS + row] = XXH3_64bits(block, work->block_size);
    }
}

static void fake_submit(struct engine *engine, struct work *work)
{
    struct fake *fake = CONTAINER_OF(engine, struct fake, engine);
    enum fault fault = fake->sound_works ? NO_FAULT : fake->fault;

    fake->sound_works -= fake->sound_works > 0;
    if (fault == HANGS) {
        fake->held = work;
        return;
    }
    if (fault != FAILS && fault != DOES_NOTHING)
        miscalculate(work, fault);
    if (fault >= FIRST_FLIP)
        fake->fault = NO_FAULT;
    bed.sim->now += fake->delay;
    work->result = fault == FAILS ? -EIO : 0;
    loop_post(bed.loop, &work->done);
}

static void count_drop(void *arg, const char *engine, const char *cause)
{
    (void)arg;
    assert_string_equal(engine, "fake");
    assert_true(cause[0]);
    bed.drops++;
}

static void begin(unsigned devices, bool verify_all)
{
    struct compute_options options = {
        .verify_all = verify_all, .timeout = TIMEOUT, .dropped = count_drop};
    struct engine *engines[COUNT_OF(bed.fakes)];

    for (unsigned i = 0; i <= devices; i++) {
        size_t bytes = i ? ARENA_BYTES : 2 * ARENA_BYTES;

        engines[i] = &bed.fakes[i].engine;
        bed.fakes[i] =
            (struct fake){.engine = fake_engine(i, bytes, ARENA_BYTES, i ? 3 : 2, fake_submit)};
    }
    bed.drops = 0;
    bed.pool = pool_new(bed.loop);
    bed.compute = compute_new(bed.loop, bed.pool, &options, engines, 1 + devices);
}

static void end(void)
{
    assert_true(compute_free(bed.compute));
    pool_free(bed.pool);
}

static void prepare(enum purpose purpose, struct slot *slot, struct work *work)
{
    *work = (struct work){
        .inputs = purpose == SCRUB ? 5 : 3,
        .sources = 3,
        .outputs = purpose == SURVEY ? 0 : 2,
        .sums_only = purpose == SCRUB,
        .rows = ROWS,
        .block_size = 8 * KIB,
    };
    assert_int_equal(slot_take(bed.compute, 5, work->block_size, ROWS, slot), 0);
    assert_int_equal(slot->rows, ROWS);
    fill_work(work, slot->memory, &bed.seed);
}

static void finish(struct slot *slot, struct work *work)
{
    assert_int_equal(compute_run(bed.compute, slot, work), 0);
    assert_work_is_right(work);
    free(work->sums);
    slot_give(bed.compute, slot);
}

/* Returns the engine whose slot it had. */
static unsigned batch(enum purpose purpose)
{
    struct slot slot;
    struct work work;

    prepare(purpose, &slot, &work);
    finish(&slot, &work);
    return slot.engine;
}

static void assert_survived(enum fault fault, enum purpose purpose, bool proven, bool verify_all)
{
    begin(1, verify_all);
    if (proven)
        batch(purpose);
    assert_int_equal(bed.drops, 0);
    bed.fakes[1].fault = fault;
    assert_int_equal(batch(purpose), 1);
    assert_int_equal(bed.drops, 1);
    assert_true(engine_stat(bed.compute, 1, "dropped"));
    assert_int_equal(compute_caught(bed.compute), fault != FAILS);
    assert_int_equal(batch(purpose), 0);
    end();
}

FIBER_TEST(a_device_wrong_throughout_is_caught_at_once)
{
    for (unsigned round = 0; round < 6; round++) {
        for (enum purpose purpose = SYNC; purpose <= SURVEY; purpose++) {
            assert_survived(FAILS, purpose, round, false);
            assert_survived(DOES_NOTHING, purpose, round, false);
            assert_survived(WRONG_SUMS, purpose, round, false);
            if (purpose != SURVEY)
                assert_survived(WRONG_PRODUCT, purpose, round, false);
        }
    }
}

FIBER_TEST(one_bit_is_caught_whatever_verify_says)
{
    for (unsigned round = 0; round < 16; round++) {
        bool proven = round % 4, all = round % 2;

        assert_survived(FLIPS_OUTPUT, SYNC, proven, all);
        assert_survived(FLIPS_PRODUCT, SYNC, proven, all);
        for (enum purpose purpose = SYNC; purpose <= SURVEY; purpose++)
            assert_survived(FLIPS_SUM, purpose, proven, all);
    }
}

FIBER_TEST(one_bit_of_an_offered_work_is_always_caught)
{
    for (unsigned round = 0; round < 60; round++) {
        struct slot slot;
        struct work work;

        begin(1, false);
        batch(SYNC);
        prepare(SYNC, &slot, &work);
        assert_int_equal(compute_offer(bed.compute, &slot, &work), 0);
        assert_int_equal(engine_stat(bed.compute, 1, "bytes"), 2 * work_input_bytes(&work));
        bed.fakes[1].fault = FLIPS_OUTPUT + round % 3;
        assert_int_equal(compute_offer(bed.compute, &slot, &work), 0);
        assert_int_equal(compute_caught(bed.compute), 1);
        assert_work_is_right(&work);
        finish(&slot, &work);
        end();
    }
}

/* Of 100 offers in live memory, a tenth of a millisecond apart. */
static unsigned offers_taken(int64_t patience)
{
    struct work work = {.inputs = 3, .sources = 3, .outputs = 2, .rows = 1, .block_size = 4 * KIB};
    unsigned taken = 0;

    bed.fakes[1].engine.live_memory = bed.fakes[1].engine.memory;
    bed.fakes[1].engine.live_bytes = ARENA_BYTES;
    fill_work(&work, bed.fakes[1].engine.live_memory, &bed.seed);
    for (unsigned n = 0; n < 100; n++) {
        work.patience = patience;
        work.by_device = false;
        assert_int_equal(compute_offer(bed.compute, NULL, &work), 0);
        taken += work.by_device;
        bed.sim->now += MILLISECOND / 10;
    }
    assert_work_is_right(&work);
    free(work.sums);
    return taken;
}

FIBER_TEST(beside_the_cpu_a_device_takes_only_the_offers_that_can_wait_for_it)
{
    begin(1, false);
    bed.fakes[1].delay = MILLISECOND;
    assert_int_equal(offers_taken(0), 100);
    bed.compute->options.cpu_helps = true;
    assert_int_equal(offers_taken(MILLISECOND), 0);
    assert_int_equal(offers_taken(4 * MILLISECOND), 100);

    /* A trial finds that it has become quick. */
    bed.fakes[1].delay = MILLISECOND / 10;
    bed.sim->now += SECOND;
    assert_int_equal(offers_taken(MILLISECOND), 100);
    end();
}

/* Its first part repeats the product, and its second hashes the outputs. */
FIBER_TEST(an_audit_that_goes_wrong_drops_the_device)
{
    for (unsigned round = 0; round < 4; round++) {
        begin(1, false);
        bed.fakes[1].fault = round < 2 ? FAILS : FLIPS_SUM;
        bed.fakes[1].sound_works = 1 + round % 2;
        batch(SYNC);
        assert_int_equal(bed.drops, 1);
        assert_int_equal(engine_stat(bed.compute, 1, "bytes"), 0);
        end();
    }
}

/* Its slot goes back, while the device keeps the work that came after `sound_works` others. */
static void hang_after(unsigned sound_works)
{
    struct slot slot;
    struct work work;

    begin(1, false);
    prepare(SYNC, &slot, &work);
    bed.fakes[1].fault = HANGS;
    bed.fakes[1].sound_works = sound_works;
    assert_int_equal(compute_run(bed.compute, &slot, &work), -EAGAIN);
    assert_int_equal(engine_stat(bed.compute, 1, "hung_batches"), 1);
    free(work.sums);
    slot_give(bed.compute, &slot);
}

FIBER_TEST(a_hang_in_an_audit_ends_at_the_timeout)
{
    hang_after(2);
    cpu_work(bed.fakes[1].held);
    loop_post(bed.loop, &bed.fakes[1].held->done);
    loop_wait(bed.loop, NULL, bed.sim->now + 1);
    end();
}

FIBER_TEST(samples_are_small_and_move_about)
{
    unsigned samples = 0;
    struct slot slot;
    struct work work;

    begin(1, false);
    batch(SYNC);

    json_int_t first = engine_stat(bed.compute, 1, "checked_bytes");

    batch(SYNC);
    assert_in_range(engine_stat(bed.compute, 1, "checked_bytes") - first, 1, first / 16);
    assert_int_equal(engine_stat(bed.compute, 0, "bytes"), 0);
    prepare(SYNC, &slot, &work);
    miscalculate(&work, FLIPS_PRODUCT);
    while (check_here(&work, false, next_random(&bed.seed)))
        assert_true(samples++ < 20 * CHECK_ONE_IN);
    finish(&slot, &work);
    end();
}

/* 51 pages do not divide into samples, so the last sample must be moved back to fit. */
FIBER_TEST(no_sample_faults_a_right_work)
{
    struct work work = {.inputs = 2, .sources = 2, .outputs = 1, .rows = 51, .block_size = 4 * KIB};
    uint8_t *memory = NEW(uint8_t, work_columns(&work) * work_column_bytes(&work));

    fill_work(&work, memory, &bed.seed);
    cpu_work(&work);
    for (unsigned i = 0; i < 20 * CHECK_ONE_IN; i++)
        assert_true(check_here(&work, false, next_random(&bed.seed)));
    free(work.sums);
    free(memory);
}

FIBER_TEST(a_hung_device_keeps_only_its_slot)
{
    struct slot hung, early;
    struct work work, early_work;
    int64_t start = bed.sim->now;

    begin(1, false);
    prepare(SYNC, &hung, &work);
    prepare(SYNC, &early, &early_work);
    bed.fakes[1].fault = HANGS;
    assert_int_equal(compute_run(bed.compute, &hung, &work), -EAGAIN);
    assert_int_equal(bed.sim->now - start, TIMEOUT);
    assert_int_equal(bed.drops, 1);
    assert_int_equal(compute_caught(bed.compute), 0);
    slot_give(bed.compute, &hung);
    finish(&early, &early_work);
    assert_int_equal(batch(SYNC), 0);

    /* It wakes, and writes only to what is still its own. */
    cpu_work(bed.fakes[1].held);
    loop_post(bed.loop, &bed.fakes[1].held->done);
    loop_wait(bed.loop, NULL, bed.sim->now + 1);
    for (size_t i = 0; i < work_columns(&work) * ROWS; i++)
        assert_int_equal(work.sums[i], 0);
    free(work.sums);
    assert_int_equal(batch(SYNC), 0);
    end();
}

FIBER_TEST(a_device_that_stays_hung_is_not_freed)
{
    hang_after(0);
    assert_false(compute_free(bed.compute));
    cpu_work(bed.fakes[1].held);
}

FIBER_TEST(devices_share_slots_and_the_cpu_comes_last)
{
    struct slot first, second;

    begin(2, false);
    assert_int_equal(compute_depth(bed.compute), 6);
    assert_int_equal(slot_take(bed.compute, 4, PAGE_BYTES, 1, &first), 0);
    assert_int_equal(slot_take(bed.compute, 4, PAGE_BYTES, 1, &second), 0);
    assert_int_equal(first.engine * second.engine, 2);
    compute_blacklist(bed.compute, &first, "wrong");
    compute_blacklist(bed.compute, &first, "wrong again");
    assert_int_equal(bed.drops, 1);
    assert_int_equal(batch(SYNC), second.engine);
    compute_blacklist(bed.compute, &second, "wrong");
    assert_int_equal(compute_caught(bed.compute), 2);
    assert_int_equal(compute_depth(bed.compute), 2);
    assert_int_equal(batch(SYNC), 0);
    slot_give(bed.compute, &first);
    slot_give(bed.compute, &second);
    end();
}

FIBER_TEST(a_row_goes_where_it_fits)
{
    struct slot slot;

    begin(1, false);
    assert_int_equal(slot_take(bed.compute, 9, MIB, 1, &slot), -ENOMEM);
    assert_int_equal(slot_take(bed.compute, 5, MIB, 9, &slot), 0);
    assert_true(slot_on_cpu(&slot));
    assert_int_equal(slot.rows, 1);
    compute_blacklist(bed.compute, &slot, "the CPU is never dropped");
    assert_int_equal(bed.drops, 0);
    slot_give(bed.compute, &slot);

    /* A member's hung read leaves room for only a smaller slot. */
    pool_hold(bed.pool, bed.fakes[1].engine.memory + MIB, PAGE_BYTES);
    assert_int_equal(slot_take(bed.compute, 4, 64 * KIB, 99, &slot), 0);
    assert_false(slot_on_cpu(&slot));
    assert_int_equal(slot.rows, compute_max_rows(bed.compute, 4, 64 * KIB) / 2);
    slot_give(bed.compute, &slot);
    end();
}

static int set_up(void **state)
{
    bed.sim = sim_new(1, false);
    *state = bed.loop = bed.sim->loop;
    log_setup(LOG_CRIT, false);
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
        FIXTURE_TEST(a_device_wrong_throughout_is_caught_at_once),
        FIXTURE_TEST(one_bit_is_caught_whatever_verify_says),
        FIXTURE_TEST(one_bit_of_an_offered_work_is_always_caught),
        FIXTURE_TEST(beside_the_cpu_a_device_takes_only_the_offers_that_can_wait_for_it),
        FIXTURE_TEST(an_audit_that_goes_wrong_drops_the_device),
        FIXTURE_TEST(a_hang_in_an_audit_ends_at_the_timeout),
        FIXTURE_TEST(samples_are_small_and_move_about),
        FIXTURE_TEST(no_sample_faults_a_right_work),
        FIXTURE_TEST(a_hung_device_keeps_only_its_slot),
        FIXTURE_TEST(devices_share_slots_and_the_cpu_comes_last),
        FIXTURE_TEST(a_row_goes_where_it_fits),
        FIXTURE_TEST(a_device_that_stays_hung_is_not_freed), /* last, as `bed` must keep it */
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
