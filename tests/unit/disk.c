#include "device/disk.h"
#include "runtime/util.h"
#include "tests/rig/disks.h"
#include "tests/rig/unit.h"

#include <errno.h>

#define PAGES 1024
/* Above any one simulated request, and below a queue of them. */
#define TIMEOUT (100 * MILLISECOND)

static _Alignas(4096) uint8_t memory[PAGES * PAGE_BYTES];
static struct sim *sim;
static struct disks *disks;
static struct medium *medium;
static struct io io;
static struct arena *arena;
static struct disk_counters counters;

static int set_up(void **state)
{
    sim = sim_new(1, false);
    disks = disks_new(sim);
    medium = disks_add(disks, "/a", true, sizeof memory);
    disks_add(disks, "/b", true, sizeof memory);
    io = (struct io){sim->loop, {&disks->driver}, pool_new(sim->loop), TIMEOUT};
    arena = pool_add_arena(io.pool, memory, sizeof memory);
    counters = (struct disk_counters){0};
    *state = sim->loop;
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    pool_free(io.pool);
    disks_free(disks);
    sim_free(sim);
    return 0;
}

static struct disk *open_disk(const char *path)
{
    struct disk *disk = disk_new(&io, path, &counters);

    assert_int_equal(disk_open(disk, OPEN_WRITE), 0);
    return disk;
}

static void read_pages(struct group *group, struct disk *disk, size_t count, int *result)
{
    for (size_t i = 0; i < count; i++)
        group_read(group, disk, memory + i * PAGE_BYTES, i * PAGE_BYTES, PAGE_BYTES, result);
}

FIBER_TEST(a_shared_result_keeps_a_failure)
{
    struct disk *disk = open_disk("/a");
    struct group group = {.io = &io};
    int result = 0;

    medium_spoil_sector(medium, 0);
    read_pages(&group, disk, 40, &result);
    group_wait(&group);
    assert_int_equal(result, -EIO);
    assert_false(disk->dead || group.timed_out);
    assert_int_equal(disk_write(disk, memory, 0, 1000), 0);
    assert_int_equal(disk_read(disk, memory, 0, PAGE_BYTES), 0);
    assert_int_equal(counters.errors, 1);
    assert_int_equal(counters.read_bytes, 40 * PAGE_BYTES);
    assert_int_equal(counters.written_bytes, 1000);
    disk_free(disk);
}

FIBER_TEST(a_long_queue_that_moves_is_not_a_timeout)
{
    struct disk *disk = open_disk("/a");
    struct group group = {.io = &io};
    int64_t start = loop_now(sim->loop);
    int result = 0;

    for (int i = 0; i < 16; i++)
        read_pages(&group, disk, PAGES, &result);
    assert_int_equal(disk->in_flight, 64);
    group_wait(&group);
    assert_true(loop_now(sim->loop) - start > 2 * TIMEOUT);
    assert_int_equal(result, 0);
    disk_free(disk);
}

/* A disk that answers in order, each request after the same time. */
static struct {
    struct disk *disk;
    struct request *requests[PAGES];
    unsigned taken, answered;
    int64_t pace;
    int64_t stop; /* the whole process stands still for that long, before the first answer */
} line;

static void serve_line(void *arg)
{
    (void)arg;
    sim->now += line.stop;
    while (line.answered < line.taken) {
        loop_wait(sim->loop, NULL, loop_deadline(sim->loop, line.pace));
        loop_post(sim->loop, &line.requests[line.answered++ % PAGES]->done);
    }
}

static void join_line(struct driver *driver, struct handle *handle, struct request *request)
{
    (void)driver, (void)handle;
    if (line.answered == line.taken)
        loop_spawn(sim->loop, serve_line, NULL);
    line.requests[line.taken++ % PAGES] = request;
}

static bool always(const void *subject)
{
    (void)subject;
    return true;
}

static void read_in_line(void *count)
{
    struct group group = {.io = &io};
    int result = 0;

    read_pages(&group, line.disk, *(size_t *)count, &result);
    group_wait(&group);
    assert_int_equal(result, 0);
}

static void read_on_shard(void *count, unsigned index)
{
    loop_wait(sim->loop, NULL, loop_deadline(sim->loop, index * MILLISECOND));
    loop_run_on_shard(sim->loop, 1 + index, &(struct errand){read_in_line, count, always, NULL});
}

static void read_on_shards(unsigned shards, size_t count, int64_t pace)
{
    line.pace = pace;
    parallel(sim->loop, shards, read_on_shard, &count);
}

static void begin_line(void)
{
    assert_int_equal(loop_start_shards(sim->loop, 2), 0);
    disks->driver.submit_from_shard = join_line;
    line.stop = 0;
    line.disk = open_disk("/a");
}

FIBER_TEST(waiting_behind_another_shard_is_not_a_timeout)
{
    begin_line();
    read_on_shards(2, 50, TIMEOUT / 10);
    assert_false(line.disk->dead);
    disk_free(line.disk);
}

FIBER_TEST(a_stop_of_the_whole_process_is_not_a_timeout)
{
    begin_line();
    line.stop = 10 * TIMEOUT;
    read_on_shards(1, 1, 5 * MILLISECOND);
    assert_false(line.disk->dead);
    disk_free(line.disk);
}

FIBER_TEST(a_disks_lag_rises_and_falls_under_shards)
{
    begin_line();
    for (int i = 0; i < 100; i++)
        read_on_shards(1, 1, 80 * MILLISECOND);
    assert_in_range(line.disk->lag, 60 * MILLISECOND, 80 * MILLISECOND);
    for (int i = 0; i < 1000; i++)
        read_on_shards(1, 1, 5 * MILLISECOND);
    read_on_shards(1, 1, 80 * MILLISECOND);
    assert_in_range(line.disk->lag, 1, 10 * MILLISECOND);
    disk_free(line.disk);
}

FIBER_TEST(a_hung_disk_times_out_alone)
{
    struct disk *hung = open_disk("/a"), *sound = open_disk("/b");
    struct group group = {.io = &io};
    int64_t start = loop_now(sim->loop);
    int hung_result = 0, sound_result = 0;

    medium->hung = true;
    read_pages(&group, hung, 40, &hung_result);
    group_flush(&group, sound, &sound_result);
    group_wait(&group);
    assert_int_equal(hung_result, -ETIMEDOUT);
    assert_int_equal(sound_result, 0);
    assert_true(hung->dead && group.timed_out && !sound->dead);
    assert_int_equal(disk_flush(hung), -ETIMEDOUT);
    assert_int_equal(loop_now(sim->loop) - start, TIMEOUT);

    disks_wake(disks, medium);
    sim_drain(sim);
    assert_int_equal(hung->in_flight, 0);
    assert_int_equal(disk_flush(hung), -ETIMEDOUT);
    disk_free(hung);
    disk_free(sound);
}

FIBER_TEST(requests_that_finish_do_not_excuse_an_older_one)
{
    struct disk *disk = open_disk("/a");
    struct group stuck = {.io = &io};
    int result = 0, reads = 0;

    medium->hung = true;
    group_flush(&stuck, disk, &result);
    sim_drain(sim);
    medium->hung = false;
    while (disk_read(disk, memory, 0, PAGE_BYTES) == 0)
        assert_in_range(++reads, 1, 10000);
    assert_true(reads > 0 && stuck.timed_out);
    assert_int_equal(result, -ETIMEDOUT);
    disk_free(disk);
    disks_restart(disks);
}

FIBER_TEST(a_late_request_keeps_its_pages_and_its_lock)
{
    struct disk *disk = open_disk("/a"), *second = disk_new(&io, "/a", NULL);

    assert_ptr_equal(arena_take(arena, sizeof memory), memory);
    medium->hung = true;
    assert_int_equal(disk_read(disk, memory, 0, 2 * PAGE_BYTES), -ETIMEDOUT);
    arena_give(arena, memory, sizeof memory);
    disk_free(disk);
    assert_ptr_equal(arena_take(arena, PAGE_BYTES), memory + 2 * PAGE_BYTES);
    medium->hung = false;
    assert_int_equal(disk_open(second, OPEN_WRITE), -EBUSY);

    disks_wake(disks, medium);
    sim_drain(sim);
    assert_ptr_equal(arena_take(arena, 2 * PAGE_BYTES), memory);
    assert_int_equal(disk_open(second, OPEN_WRITE), 0);
    assert_int_equal(counters.read_bytes, 0);
    disk_free(second);
}

FIBER_TEST(a_late_answer_does_not_reach_the_caller)
{
    struct disk *disk = disk_new(&io, "/a", NULL);
    struct disk_info info = {0};

    medium->hung = true;
    assert_int_equal(disk_look(disk, &info), -ETIMEDOUT);
    disks_wake(disks, medium);
    sim_drain(sim);
    assert_int_equal(info.stamp.size, 0);
    disk_free(disk);
}

FIBER_TEST(what_finished_while_nobody_waited_is_not_a_timeout)
{
    struct disk *disk = open_disk("/a");
    struct group group = {.io = &io};
    int result = 0;

    read_pages(&group, disk, 100, &result);
    sim_sleep(sim, 10 * TIMEOUT);
    group_wait(&group);
    assert_int_equal(result, 0);
    disk_free(disk);
}

FIBER_TEST(a_close_waits_for_earlier_requests)
{
    struct disk *disk = open_disk("/a");
    struct group group = {.io = &io};
    int result = 0;

    read_pages(&group, disk, 100, &result);
    assert_int_equal(disk_close(disk), 0);
    assert_int_equal(counters.read_bytes, 100 * PAGE_BYTES);
    assert_false(disk->open);
    disk_free(disk);
}

FIBER_TEST(a_reservation_stops_where_space_runs_out)
{
    struct disk *disk = open_disk("/a");

    medium->capacity = 3 * GIB;
    assert_int_equal(disk_reserve(disk, GIB, GIB + 1), 0);
    assert_int_equal(disk_stat(disk), 0);
    assert_int_equal(disk->info.stamp.size, 2 * GIB + 1);
    assert_int_equal(disk_reserve(disk, 0, 4 * GIB), -ENOSPC);
    disk_free(disk);
}

/* Of the rig: the model test is worth nothing unless a cut can do all this. */
FIBER_TEST(a_cut_drops_tears_and_reorders_only_what_is_unflushed)
{
    unsigned dropped = 0, torn = 0, reordered = 0;

    for (int round = 0; round < 100; round++) {
        struct disk *disk = open_disk("/a");

        for (int value = 1; value <= 3; value++) {
            memset(memory, value, PAGE_BYTES);
            assert_int_equal(disk_write(disk, memory, 0, PAGE_BYTES), 0);
            assert_int_equal(value == 1 ? disk_flush(disk) : 0, 0);
        }
        disks_cut_power(disks);
        assert_int_equal(disk_flush(disk), -EIO);
        disk_free(disk);
        disks_restart(disks);
        medium_read(medium, memory, 0, PAGE_BYTES);
        for (size_t at = 0; at < PAGE_BYTES; at += SECTOR_BYTES)
            assert_in_range(memory[at], 1, 3);
        if (memcmp(memory, memory + 1, PAGE_BYTES - 1) != 0) {
            torn++;
        } else {
            dropped += memory[0] == 1;
            reordered += memory[0] == 2;
        }
    }
    assert_true(dropped && torn && reordered);
}

static bool is_far(const char *path)
{
    return starts_with(path, "far:");
}

FIBER_TEST(each_disk_gets_the_driver_that_takes_its_path)
{
    struct disks *far = disks_new(sim);

    disks_add(far, "far:a", false, PAGE_BYTES);
    far->driver.takes = is_far;
    io.drivers[0] = &far->driver;
    io.drivers[1] = &disks->driver;

    struct disk *first = open_disk("far:a"), *second = open_disk("/a");

    assert_int_equal(first->info.stamp.size, PAGE_BYTES);
    assert_false(first->info.can.resize);
    assert_int_equal(second->info.stamp.size, sizeof memory);
    assert_true(second->info.can.resize);
    disk_free(first);
    disk_free(second);
    disks_free(far);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(a_shared_result_keeps_a_failure),
        FIXTURE_TEST(a_long_queue_that_moves_is_not_a_timeout),
        FIXTURE_TEST(waiting_behind_another_shard_is_not_a_timeout),
        FIXTURE_TEST(a_stop_of_the_whole_process_is_not_a_timeout),
        FIXTURE_TEST(a_disks_lag_rises_and_falls_under_shards),
        FIXTURE_TEST(a_hung_disk_times_out_alone),
        FIXTURE_TEST(requests_that_finish_do_not_excuse_an_older_one),
        FIXTURE_TEST(a_late_request_keeps_its_pages_and_its_lock),
        FIXTURE_TEST(a_late_answer_does_not_reach_the_caller),
        FIXTURE_TEST(what_finished_while_nobody_waited_is_not_a_timeout),
        FIXTURE_TEST(a_close_waits_for_earlier_requests),
        FIXTURE_TEST(each_disk_gets_the_driver_that_takes_its_path),
        FIXTURE_TEST(a_reservation_stops_where_space_runs_out),
        FIXTURE_TEST(a_cut_drops_tears_and_reorders_only_what_is_unflushed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
