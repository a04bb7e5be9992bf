#include "runtime/pool.h"
#include "runtime/util.h"
#include "tests/rig/sim.h"
#include "tests/rig/unit.h"

#define PAGES(count) ((count)*PAGE_BYTES)

static _Alignas(4096) uint8_t memory[PAGES(8)], other_memory[PAGES(2)];
static struct sim *sim;
static struct pool *pool;
static struct arena *arena;

struct borrower {
    size_t bytes;
    void *buffer;
    bool answered;
};

static int set_up(void **state)
{
    sim = sim_new(1, false);
    pool = pool_new(sim->loop);
    arena = pool_add_arena(pool, memory, sizeof memory);
    *state = sim->loop;
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    pool_free(pool);
    sim_free(sim);
    return 0;
}

static void borrow(void *arg)
{
    struct borrower *borrower = arg;

    borrower->buffer = arena_take(arena, borrower->bytes);
    borrower->answered = true;
}

FIBER_TEST(it_lends_the_lowest_whole_pages_that_fit)
{
    assert_ptr_equal(arena_take(arena, 1), memory);
    assert_ptr_equal(arena_take(arena, PAGES(2)), memory + PAGES(1));
    arena_give(arena, memory, 1);
    assert_ptr_equal(arena_take(arena, PAGES(1) + 1), memory + PAGES(3));
    assert_ptr_equal(arena_take(arena, PAGES(1)), memory);
    assert_ptr_equal(arena_take(arena, PAGES(3)), memory + PAGES(5));
}

FIBER_TEST(more_than_the_arena_is_refused_at_once)
{
    assert_non_null(arena_take(arena, 1));
    assert_null(arena_take(arena, arena_bytes(arena) + 1));
}

FIBER_TEST(a_small_loan_does_not_overtake_a_large_one)
{
    struct borrower large = {.bytes = PAGES(6)}, small = {.bytes = PAGES(1)};
    void *first = arena_take(arena, PAGES(4));

    loop_spawn(sim->loop, borrow, &large);
    loop_spawn(sim->loop, borrow, &small);
    sim_sleep(sim, SECOND);
    assert_false(large.answered || small.answered);
    arena_give(arena, first, PAGES(4));
    sim_sleep(sim, SECOND);
    assert_ptr_equal(large.buffer, memory);
    assert_ptr_equal(small.buffer, memory + PAGES(6));
}

FIBER_TEST(a_hold_keeps_only_its_own_pages)
{
    pool_add_arena(pool, other_memory, sizeof other_memory);
    assert_ptr_equal(arena_take(arena, PAGES(8)), memory);
    pool_hold(pool, memory + PAGES(2), PAGES(1));
    pool_hold(pool, memory + PAGES(2), 100);
    arena_give(arena, memory, PAGES(8));
    assert_ptr_equal(arena_take(arena, PAGES(5)), memory + PAGES(3));
    arena_give(arena, memory + PAGES(3), PAGES(5));
    pool_release(pool, memory + PAGES(2), 100);
    assert_null(arena_take(arena, PAGES(6)));
    pool_release(pool, memory + PAGES(2), PAGES(1));
    assert_ptr_equal(arena_take(arena, PAGES(8)), memory);
}

FIBER_TEST(nobody_waits_for_a_hold)
{
    struct borrower whole = {.bytes = PAGES(8)}, behind = {.bytes = PAGES(7)};
    void *first = arena_take(arena, PAGES(4));

    loop_spawn(sim->loop, borrow, &whole);
    loop_spawn(sim->loop, borrow, &behind);
    sim_sleep(sim, SECOND);
    pool_hold(pool, first, PAGES(1));
    arena_give(arena, first, PAGES(4));
    sim_sleep(sim, SECOND);
    assert_true(whole.answered);
    assert_null(whole.buffer);
    assert_ptr_equal(behind.buffer, memory + PAGES(1));
}

FIBER_TEST(a_sure_loan_overflows_only_while_holds_leave_no_room)
{
    pool_hold(pool, memory + PAGES(4), PAGES(1));

    uint8_t *extra = arena_take_surely(arena, PAGES(8));

    assert_ptr_not_equal(extra, memory);
    memset(extra, 1, PAGES(8));
    pool_hold(pool, extra, PAGES(1));
    arena_give(arena, extra, PAGES(8));
    assert_ptr_equal(arena_take_surely(arena, PAGES(7)), extra + PAGES(1));
    arena_give(arena, extra + PAGES(1), PAGES(7));
    pool_release(pool, memory + PAGES(4), PAGES(1));
    assert_ptr_equal(arena_take_surely(arena, PAGES(8)), memory);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(it_lends_the_lowest_whole_pages_that_fit),
        FIXTURE_TEST(more_than_the_arena_is_refused_at_once),
        FIXTURE_TEST(a_small_loan_does_not_overtake_a_large_one),
        FIXTURE_TEST(a_hold_keeps_only_its_own_pages),
        FIXTURE_TEST(nobody_waits_for_a_hold),
        FIXTURE_TEST(a_sure_loan_overflows_only_while_holds_leave_no_room),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
