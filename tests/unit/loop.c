#include "runtime/util.h"
#include "tests/rig/sim.h"
#include "tests/rig/unit.h"

#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#define POSTS 2000

static struct sim *sim;
static struct loop *loop;
static struct waiters waiters;
static struct lock lock;
static char events[32];

static int set_up(void **state)
{
    sim = sim_new(1, false);
    loop = sim->loop;
    memset(events, 0, sizeof events);
    *state = loop;
    return 0;
}

static int set_up_real(void **state)
{
    sim = sim_new(1, true);
    *state = loop = sim->loop;
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    sim_free(sim);
    return 0;
}

static void note(const char *letter)
{
    events[strlen(events)] = *letter;
}

static void wait_then_note(void *letter)
{
    assert_true(loop_wait(loop, &waiters, NEVER));
    note(letter);
}

FIBER_TEST(a_wake_runs_the_waiters_oldest_first)
{
    loop_spawn(loop, wait_then_note, "a");
    loop_spawn(loop, wait_then_note, "b");
    loop_spawn(loop, wait_then_note, "c");
    sim_sleep(sim, SECOND);
    loop_wake(&waiters);
    assert_string_equal(events, "");
    sim_sleep(sim, 1);
    assert_string_equal(events, "abc");
}

FIBER_TEST(a_deadline_ends_only_its_own_wait)
{
    loop_spawn(loop, wait_then_note, "a");
    sim_sleep(sim, 1);
    loop_spawn(loop, wait_then_note, "b");
    assert_false(loop_wait(loop, &waiters, 5 * SECOND));
    assert_int_equal(loop_now(loop), 5 * SECOND);
    assert_string_equal(events, "");
    loop_wake(&waiters);
    sim_sleep(sim, 1);
    assert_string_equal(events, "ab");
}

static void note_twice_under_lock(void *letter)
{
    lock_take(loop, &lock);
    note(letter);
    sim_sleep(sim, MILLISECOND);
    note(letter);
    lock_give(&lock);
}

FIBER_TEST(a_lock_excludes_across_waits)
{
    loop_spawn(loop, note_twice_under_lock, "a");
    loop_spawn(loop, note_twice_under_lock, "b");
    loop_spawn(loop, note_twice_under_lock, "c");
    sim_sleep(sim, SECOND);
    assert_string_equal(events, "aabbcc");
}

static void wake_waiters(struct completion *completion)
{
    (void)completion;
    loop_wake(&waiters);
}

FIBER_TEST(what_has_finished_has_not_timed_out)
{
    struct completion completion = {.run = wake_waiters};

    loop_post(loop, &completion);
    assert_true(loop_wait(loop, &waiters, 0));
}

static struct completion posts[POSTS];
static unsigned arrived;

static void arrive(struct completion *completion)
{
    assert_ptr_equal(completion, &posts[arrived++]);
    loop_wake(&waiters);
}

static void *post_all(void *arg)
{
    for (unsigned i = 0; i < POSTS; i++) {
        posts[i].run = arrive;
        loop_post(arg, &posts[i]);
    }
    return NULL;
}

FIBER_TEST(posts_from_a_worker_arrive_in_order)
{
    pthread_t worker;

    assert_int_equal(pthread_create(&worker, NULL, post_all, loop), 0);
    while (arrived < POSTS)
        assert_true(loop_wait(loop, &waiters, loop_now(loop) + 60 * SECOND));
    pthread_join(worker, NULL);
}

static void write_a_byte(void *fd)
{
    assert_int_equal(write(*(int *)fd, "x", 1), 1);
}

FIBER_TEST(a_descriptor_wakes_its_fiber)
{
    int ends[2];

    assert_int_equal(pipe(ends), 0);
    assert_false(loop_wait_fd(loop, ends[0], POLLIN, NULL, loop_now(loop) + MILLISECOND));
    loop_spawn(loop, write_a_byte, &ends[1]);
    assert_true(loop_wait_fd(loop, ends[0], POLLIN, NULL, loop_now(loop) + 60 * SECOND));
    close(ends[0]);
    close(ends[1]);
}

static void keep_busy(void *stop)
{
    while (!*(bool *)stop) {
        loop_wake(&waiters);
        loop_wait(loop, &waiters, NEVER);
    }
    loop_wake(&waiters);
}

FIBER_TEST(busy_fibers_do_not_shut_out_the_clock)
{
    bool stop = false;

    loop_spawn(loop, keep_busy, &stop);
    loop_spawn(loop, keep_busy, &stop);
    assert_false(loop_wait(loop, NULL, loop_now(loop) + MILLISECOND));
    stop = true;
    while (waiters.first)
        sim_sleep(sim, MILLISECOND);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(a_wake_runs_the_waiters_oldest_first),
        FIXTURE_TEST(a_deadline_ends_only_its_own_wait),
        FIXTURE_TEST(a_lock_excludes_across_waits),
        FIXTURE_TEST(what_has_finished_has_not_timed_out),
        cmocka_unit_test_setup_teardown(posts_from_a_worker_arrive_in_order, set_up_real,
                                        tear_down),
        cmocka_unit_test_setup_teardown(a_descriptor_wakes_its_fiber, set_up_real, tear_down),
        cmocka_unit_test_setup_teardown(busy_fibers_do_not_shut_out_the_clock, set_up_real,
                                        tear_down),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
