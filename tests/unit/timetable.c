/* When a scheduled job is due, under clocks that are set, restarts and failures. */
#include "supervisor/timetable.h"

#include "tests/rig/unit.h"

#define HOUR (3600 * SECOND)
#define DAY (24 * HOUR)
#define NOON ((int64_t)1800000000)

/* A process with a daily job, whose label says NOON. */
struct process {
    struct timetable timetable;
    struct moment moment;
    int64_t last;
};

static struct process start(int64_t after_noon)
{
    return (struct process){.moment = {5 * SECOND, NOON * SECOND + after_noon}, .last = NOON};
}

static void pass(struct process *process, int64_t time)
{
    process->moment.now += time;
    process->moment.wall += time;
}

static int64_t wait_of(struct process *process)
{
    int64_t due = timetable_due(&process->timetable, DAY, process->last, process->moment);

    return due < process->moment.now ? 0 : due - process->moment.now;
}

static void end(struct process *process, enum job_result result)
{
    timetable_note_end(&process->timetable, result, process->moment.now);
    if (result == RESULT_FINISHED)
        process->last = process->moment.wall / SECOND;
}

static void a_restart_keeps_the_time_and_missed_runs_become_one(void **state)
{
    struct process early = start(20 * HOUR), late = start(10 * DAY), fresh = start(0);

    (void)state;
    assert_int_equal(wait_of(&early), 4 * HOUR);
    assert_int_equal(wait_of(&late), 0);
    end(&late, RESULT_FINISHED);
    assert_int_equal(wait_of(&late), DAY);
    fresh.last = 0;
    assert_int_equal(wait_of(&fresh), 0);
}

static void a_clock_set_back_delays_nothing(void **state)
{
    struct process process = start(HOUR);

    (void)state;
    assert_int_equal(wait_of(&process), 23 * HOUR);
    process.moment.wall -= 400 * DAY;
    pass(&process, 3 * HOUR);
    assert_int_equal(wait_of(&process), 20 * HOUR);
}

static void a_clock_set_forward_brings_one_run_and_may_be_put_right(void **state)
{
    struct process process = start(HOUR);

    (void)state;
    assert_int_equal(wait_of(&process), 23 * HOUR);
    process.moment.wall += 400 * DAY;
    assert_int_equal(wait_of(&process), 0);
    end(&process, RESULT_FINISHED);
    assert_int_equal(wait_of(&process), DAY);
    process.moment.wall -= 400 * DAY;
    pass(&process, HOUR);
    assert_int_equal(wait_of(&process), 23 * HOUR);
}

static void a_label_from_the_future_costs_one_interval_at_most(void **state)
{
    struct process slightly = start(-HOUR), far = start(-400 * DAY), absurd = start(0);

    (void)state;
    assert_int_equal(wait_of(&slightly), DAY);
    pass(&slightly, DAY);
    assert_int_equal(wait_of(&slightly), 0);
    assert_int_equal(wait_of(&far), 0);
    absurd.last = INT64_MAX;
    assert_int_equal(wait_of(&absurd), 0);
}

static void failures_wait_ever_longer_up_to_the_interval(void **state)
{
    static const int64_t hours[] = {1, 2, 4, 8, 16, 24};
    struct process process = start(2 * DAY);

    (void)state;
    for (unsigned i = 0; i < 100; i++) {
        end(&process, RESULT_FAILED);
        assert_int_equal(wait_of(&process), hours[i < 5 ? i : 5] * HOUR);
        pass(&process, wait_of(&process));
    }
    end(&process, RESULT_FINISHED);
    pass(&process, DAY);
    end(&process, RESULT_FAILED);
    assert_int_equal(wait_of(&process), HOUR);
}

static void a_cancelled_job_skips_its_turn(void **state)
{
    struct process process = start(2 * DAY);

    (void)state;
    end(&process, RESULT_CANCELLED);
    assert_int_equal(wait_of(&process), DAY);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_restart_keeps_the_time_and_missed_runs_become_one),
        cmocka_unit_test(a_clock_set_back_delays_nothing),
        cmocka_unit_test(a_clock_set_forward_brings_one_run_and_may_be_put_right),
        cmocka_unit_test(a_label_from_the_future_costs_one_interval_at_most),
        cmocka_unit_test(failures_wait_ever_longer_up_to_the_interval),
        cmocka_unit_test(a_cancelled_job_skips_its_turn),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
