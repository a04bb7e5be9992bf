/* The driver of remote members: which requests share a command. nbdkit serves, and logs each. */
#include "device/disk.h"
#include "runtime/util.h"
#include "tests/rig/unit.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIZE (16 * MIB)
#define STEP (64 * KIB)
#define BAD_SECTOR (2 * STEP)
#define URI "nbd+unix:///?socket=socket"
#define FOLDER "/tmp/gpuraid-remote-XXXXXX"

static _Alignas(4096) uint8_t memory[2 * SIZE];
static uint8_t *const pattern = memory, *const buffer = memory + SIZE;
static char folder[sizeof FOLDER];
static struct io io;
static pid_t server;

static void start_server(const char *filter, const char *setting)
{
    server = fork();
    if (!server) {
        execlp("nbdkit", "nbdkit", "--exit-with-parent", "--log=null", "-U", "socket", "-P", "pid",
               filter, "file", "image", setting, NULL);
        _exit(127);
    }
    while (access("pid", F_OK)) {
        assert_int_equal(waitpid(server, NULL, WNOHANG), 0);
        usleep(1000);
    }
}

static int set_up(void **state)
{
    memcpy(folder, FOLDER, sizeof folder);
    assert_non_null(mkdtemp(folder));
    assert_int_equal(chdir(folder), 0);
    assert_int_equal(fclose(fopen("image", "w")) | truncate("image", SIZE), 0);
    *state = io.loop = loop_new(NULL);
    io.drivers[0] = remote_driver_new(io.loop);
    io.pool = pool_new(io.loop);
    io.timeout = 60 * SECOND;
    pool_add_arena(io.pool, memory, sizeof memory);
    for (size_t i = 0; i < SIZE; i++)
        pattern[i] = 1 + i % 251;
    memset(buffer, 0, SIZE);
    return 0;
}

static int tear_down(void **state)
{
    static const char *const files[] = {"image", "map", "socket", "pid", "log"};

    (void)state;
    assert_true(io.drivers[0]->free(io.drivers[0]));
    pool_free(io.pool);
    loop_free(io.loop);
    kill(server, SIGKILL);
    waitpid(server, NULL, 0);
    for (size_t i = 0; i < COUNT_OF(files); i++)
        remove(files[i]);
    return chdir("/") || rmdir(folder);
}

static struct disk *open_disk(void)
{
    struct disk *disk = disk_new(&io, URI, NULL);

    start_server("--filter=log", "logfile=log");
    assert_int_equal(disk_open(disk, OPEN_WRITE), 0);
    return disk;
}

static unsigned count_logged(const char *text)
{
    FILE *log = fopen("log", "r");
    unsigned count = 0;

    for (char line[512]; fgets(line, sizeof line, log);)
        count += strstr(line, text) != NULL;
    fclose(log);
    return count;
}

FIBER_TEST(neighbours_share_a_command_and_so_do_flushes)
{
    struct disk *disk = open_disk();
    struct group group = {.io = &io};
    int result = 0;

    /* Two runs that take turns, with a gap between them. The second ends within a page. */
    for (size_t at = 0; at < 4 * STEP; at += STEP) {
        group_write(&group, disk, pattern + at, at, STEP, &result);
        group_write(&group, disk, pattern + 5 * STEP + at, 5 * STEP + at,
                    at == 3 * STEP ? 100 : STEP, &result);
    }
    group_wait(&group);
    for (size_t at = 0; at < 3; at++)
        group_flush(&group, disk, &result);
    group_wait(&group);
    for (size_t at = 0; at < 16 * STEP; at += STEP)
        group_read(&group, disk, buffer + at, at, STEP, &result);
    group_wait(&group);
    assert_int_equal(result, 0);
    memset(pattern + 4 * STEP, 0, STEP);
    memset(pattern + 8 * STEP + 100, 0, 8 * STEP);
    assert_int_equal(memcmp(buffer, pattern, 16 * STEP), 0);
    assert_int_equal(count_logged(" Write id="), 2);
    assert_int_equal(count_logged(" Flush id="), 1);
    assert_int_equal(count_logged(" Read id="), 2);
    disk_free(disk);
}

FIBER_TEST(more_runs_than_bundles_all_arrive)
{
    const size_t step = 4 * STEP, length = 60 * step;
    struct disk *disk = open_disk();
    struct group group = {.io = &io};
    int result = 0;

    for (size_t at = 0; at < length; at += step)
        group_write(&group, disk, pattern + at, at, step, &result);
    group_wait(&group);
    for (size_t at = 0; at < length; at += step)
        group_read(&group, disk, buffer + at, at, step, &result);
    group_wait(&group);
    assert_int_equal(result, 0);
    assert_int_equal(memcmp(buffer, pattern, length), 0);
    disk_free(disk);
}

/* The ddrescue filter fails a read that does not lie within one of the map's good ranges. */
FIBER_TEST(a_bad_sector_fails_only_its_own_read)
{
    FILE *map = fopen("map", "w"), *image = fopen("image", "r+");
    struct disk *disk = disk_new(&io, URI, NULL);
    struct group group = {.io = &io};
    int results[4] = {0};

    fprintf(map, "0x0 +\n0x0 %#x +\n%#x %#x +\n", (unsigned)BAD_SECTOR, (unsigned)BAD_SECTOR + 512,
            (unsigned)MIB);
    fwrite(pattern, STEP, COUNT_OF(results), image);
    assert_int_equal(fclose(map) | fclose(image), 0);
    start_server("--filter=ddrescue", "ddrescue-mapfile=map");
    assert_int_equal(disk_open(disk, OPEN_READ), 0);
    for (size_t i = 0; i < COUNT_OF(results); i++)
        group_read(&group, disk, buffer + i * STEP, i * STEP, STEP, &results[i]);
    group_wait(&group);
    assert_memory_equal(results, ((int[]){0, 0, -EIO, 0}), sizeof results);
    assert_int_equal(memcmp(buffer, pattern, 2 * STEP), 0);
    assert_int_equal(memcmp(buffer + 3 * STEP, pattern + 3 * STEP, STEP), 0);
    disk_free(disk);
}

FIBER_TEST(the_end_of_the_export_fails_only_the_write_beyond_it)
{
    struct disk *disk = open_disk();
    struct group group = {.io = &io};
    int results[3] = {0};

    for (size_t i = 0; i < COUNT_OF(results); i++)
        group_write(&group, disk, pattern, SIZE - 2 * STEP + i * STEP, STEP, &results[i]);
    group_wait(&group);
    assert_memory_equal(results, ((int[]){0, 0, -ENOSPC}), sizeof results);
    disk_free(disk);
}

FIBER_TEST(a_bundle_is_fenced_like_its_parts)
{
    struct disk *disk = open_disk();
    struct group group = {.io = &io};
    int results[2] = {0};

    disk_fence(disk, loop_now(io.loop) + 60 * SECOND, SECOND);
    for (size_t i = 0; i < COUNT_OF(results); i++)
        group_write(&group, disk, pattern, i * STEP, STEP, &results[i]);
    disk_fence(disk, loop_now(io.loop) - SECOND, SECOND);
    group_wait(&group);
    assert_memory_equal(results, ((int[]){-EFENCED, -EFENCED}), sizeof results);
    assert_int_equal(count_logged(" Write id="), 0);
    disk_free(disk);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(neighbours_share_a_command_and_so_do_flushes),
        FIXTURE_TEST(more_runs_than_bundles_all_arrive),
        FIXTURE_TEST(a_bad_sector_fails_only_its_own_read),
        FIXTURE_TEST(the_end_of_the_export_fails_only_the_write_beyond_it),
        FIXTURE_TEST(a_bundle_is_fenced_like_its_parts),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
