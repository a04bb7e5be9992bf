/* The rules of runtime/shards.h, on real threads and in the simulator. */
#include "runtime/shards.h"

#include "runtime/aside.h"
#include "runtime/util.h"
#include "tests/rig/sim.h"
#include "tests/rig/unit.h"

#include <errno.h>
#include <limits.h>
#include <unistd.h>

#define SHARDS 3
#define FIBERS 12
#define ROUNDS 300

static struct {
    struct sim *sim;
    struct loop *loop;
    bool calm;
    uint64_t pair[2]; /* equal, but for a moment in an exclusive fiber */
    uint64_t torn[1 + SHARDS], visits[1 + SHARDS];
    uint64_t order; /* a hash of who ran when */
    struct waiters waiters;
    unsigned ended_on;
} bed;

static bool is_calm(const void *subject)
{
    (void)subject;
    return bed.calm;
}

static void run_on(unsigned shard, void (*run)(void *arg), void *arg)
{
    loop_run_on_shard(bed.loop, shard, &(struct errand){run, arg, is_calm, NULL});
}

static void visit(void *arg)
{
    const volatile uint64_t *pair = bed.pair;
    unsigned shard = loop_shard(bed.loop), round = *(unsigned *)arg;

    bed.visits[shard]++;
    for (unsigned look = 0; look < 200; look++)
        bed.torn[shard] += pair[0] != pair[1];
    if (round % 4)
        return;
    loop_exclusive(bed.loop);
    bed.order = bed.order * 31 + shard;
    for (unsigned step = 0; step < 200; step++)
        ((volatile uint64_t *)bed.pair)[step / 100]++;
}

static void visit_often(void *arg, unsigned index)
{
    (void)arg;
    loop_share(bed.loop);
    for (unsigned round = 0; round < ROUNDS; round++)
        run_on(1 + (index + round) % SHARDS, visit, &round);
}

FIBER_TEST(a_shard_never_sees_an_exclusive_fiber_at_work)
{
    parallel(bed.loop, FIBERS, visit_often, NULL);
    assert_int_equal(bed.pair[1], FIBERS * ROUNDS / 4 * 100);
    for (unsigned shard = 1; shard <= SHARDS; shard++) {
        assert_int_equal(bed.visits[shard], FIBERS * ROUNDS / SHARDS);
        assert_int_equal(bed.torn[shard], 0);
    }
}

static void wait_for_wake(void *arg)
{
    (void)arg;
    bed.ended_on = loop_wait(bed.loop, &bed.waiters, NEVER) ? loop_shard(bed.loop) : UINT_MAX;
}

static void wake_when_waiting(void *calm)
{
    while (!bed.waiters.first)
        loop_wait(bed.loop, NULL, loop_deadline(bed.loop, MILLISECOND));
    bed.calm = *(bool *)calm;
    loop_wake(&bed.waiters);
}

FIBER_TEST(a_fiber_stays_on_its_shard_only_while_that_suits)
{
    for (int calm = true; calm >= false; calm--) {
        bool stays = calm;

        loop_spawn(bed.loop, wake_when_waiting, &stays);
        run_on(2, wait_for_wake, NULL);
        assert_int_equal(bed.ended_on, stays ? 2 : 0);
    }
}

static void note_thread(void *calm)
{
    bed.visits[loop_shard(bed.loop)] += loop_is_exclusive(bed.loop);
    loop_wait(bed.loop, NULL, loop_deadline(bed.loop, MILLISECOND));
    bed.calm = *(bool *)calm;
}

static void ask_main_thread(void *calm)
{
    loop_run_exclusively(bed.loop, note_thread, calm);
    bed.ended_on = loop_shard(bed.loop);
}

FIBER_TEST(a_fiber_that_has_a_call_made_exclusively_stays_on_its_shard)
{
    run_on(2, ask_main_thread, &(bool){true});
    assert_int_equal(bed.ended_on, 2);
    run_on(2, ask_main_thread, &(bool){false});
    assert_int_equal(bed.ended_on, 0);
    assert_int_equal(bed.visits[0], 2);
}

static void sleep_for(void *milliseconds)
{
    usleep(*(const unsigned *)milliseconds * 1000);
}

/* The call returns after its timeout, while the main thread still waits for the shard's turn. */
static void call_late_or_hold_shard(void *result, unsigned index)
{
    static unsigned call = 100, turn = 200;

    if (index) {
        loop_share(bed.loop);
        run_on(1, sleep_for, &turn);
    } else {
        *(int *)result = run_aside(bed.loop, sleep_for, &call, 50 * MILLISECOND);
    }
}

FIBER_TEST(a_call_aside_that_returns_as_it_times_out_wakes_its_caller)
{
    int result = 1;

    alarm(30);
    parallel(bed.loop, 2, call_late_or_hold_shard, &result);
    alarm(0);
    assert_true(result == 0 || result == -ETIMEDOUT);
}

static int begin(void **state, uint64_t seed, bool real_time)
{
    memset(&bed, 0, sizeof bed);
    bed.calm = true;
    bed.sim = sim_new(seed, real_time);
    *state = bed.loop = bed.sim->loop;
    return loop_start_shards(bed.loop, SHARDS);
}

static int set_up(void **state)
{
    return begin(state, 1, true);
}

static int tear_down(void **state)
{
    (void)state;
    sim_free(bed.sim);
    return 0;
}

static uint64_t simulated_order(uint64_t seed)
{
    void *state;

    assert_int_equal(begin(&state, seed, false), 0);
    a_shard_never_sees_an_exclusive_fiber_at_work(&state);
    tear_down(&state);
    return bed.order;
}

static void the_seed_decides_the_order_of_turns(void **state)
{
    (void)state;
    assert_int_equal(simulated_order(1), simulated_order(1));
    assert_int_not_equal(simulated_order(1), simulated_order(2));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(a_shard_never_sees_an_exclusive_fiber_at_work),
        FIXTURE_TEST(a_fiber_stays_on_its_shard_only_while_that_suits),
        FIXTURE_TEST(a_fiber_that_has_a_call_made_exclusively_stays_on_its_shard),
        FIXTURE_TEST(a_call_aside_that_returns_as_it_times_out_wakes_its_caller),
        cmocka_unit_test(the_seed_decides_the_order_of_turns),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
