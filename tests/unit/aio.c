/* The libaio back end, on files and loop devices made here. */
#include "device/disk.h"
#include "runtime/util.h"
#include "tests/rig/unit.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/loop.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define HALF (4 * MIB)

static _Alignas(4096) uint8_t memory[2 * HALF];
static uint8_t *const pattern = memory, *const buffer = memory + HALF;
static struct io io;
static char folder[64];

static int set_up_under(void **state, const char *parent)
{
    snprintf(folder, sizeof folder, "%s/gpuraid-aio-XXXXXX", parent);
    assert_non_null(mkdtemp(folder));
    assert_int_equal(chdir(folder), 0);
    io.loop = loop_new(NULL);
    io.drivers[0] = aio_driver_new(io.loop);
    io.pool = pool_new(io.loop);
    io.timeout = 60 * SECOND;
    assert_non_null(io.drivers[0]);
    pool_add_arena(io.pool, memory, sizeof memory);
    for (size_t i = 0; i < HALF; i++)
        pattern[i] = 1 + i % 251;
    *state = io.loop;
    return 0;
}

static int set_up(void **state)
{
    return set_up_under(state, "/var/tmp");
}

static int set_up_tmpfs(void **state)
{
    return set_up_under(state, "/dev/shm");
}

static int tear_down(void **state)
{
    (void)state;
    remove("a");
    remove("b");
    remove("mount point");
    assert_true(io.drivers[0]->free(io.drivers[0]));
    pool_free(io.pool);
    loop_free(io.loop);
    return chdir("/") || rmdir(folder);
}

static void make_file(const char *path, size_t size)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);

    assert_int_equal(write(fd, pattern, size), size);
    close(fd);
}

static struct disk *open_disk(const char *path, enum open_mode mode)
{
    struct disk *disk = disk_new(&io, path, NULL);

    assert_int_equal(disk_open(disk, mode), 0);
    return disk;
}

static int try_open(const char *path, enum open_mode mode)
{
    struct disk *disk = disk_new(&io, path, NULL);
    int result = disk_open(disk, mode);

    disk_free(disk);
    return result;
}

/* Reads on well past the end, in many requests at once. */
static void expect_pattern(struct disk *disk, size_t size)
{
    const size_t step = 4 * PAGE_BYTES, length = MIN(round_up(size, step) + 2 * step, HALF);
    struct group group = {.io = &io};
    int result = 0;

    memset(buffer, 0xff, length);
    for (size_t at = 0; at < length; at += step)
        group_read(&group, disk, buffer + at, at, step, &result);
    group_wait(&group);
    assert_int_equal(result, 0);
    assert_int_equal(memcmp(buffer, pattern, size), 0);
    for (size_t at = size; at < length; at++)
        assert_int_equal(buffer[at], 0);
}

FIBER_TEST(any_size_is_written_exactly_and_read_with_zeros_after)
{
    static const size_t sizes[] = {0, 1, 511, 512, 4095, 4096, 4097, 16384, 20000, MIB + 513};

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct disk *disk = open_disk("a", OPEN_CREATE);

        assert_int_equal(disk_write(disk, pattern, 0, sizes[i]), 0);
        assert_int_equal(disk_flush(disk), 0);
        assert_int_equal(disk_stat(disk), 0);
        assert_int_equal(disk->info.stamp.size, sizes[i]);
        expect_pattern(disk, sizes[i]);
        assert_int_equal(disk_remove(disk), 0);
        disk_free(disk);
    }
}

FIBER_TEST(tails_written_at_once_leave_their_neighbours_alone)
{
    struct group group = {.io = &io};
    int result = 0;

    make_file("a", MIB);

    struct disk *disk = open_disk("a", OPEN_WRITE);

    for (size_t at = 0; at < MIB; at += 2 * PAGE_BYTES)
        group_write(&group, disk, pattern + at, at, PAGE_BYTES + 1 + at % 4001, &result);
    group_wait(&group);
    assert_int_equal(result, 0);
    expect_pattern(disk, MIB);
    disk_free(disk);
}

FIBER_TEST(only_a_write_moves_the_stamp)
{
    const struct timespec long_ago[2] = {{.tv_sec = 1}, {.tv_sec = 1, .tv_nsec = 5}};
    struct disk_probe probe;
    struct disk_info after;

    make_file("a", 5000);
    assert_int_equal(utimensat(AT_FDCWD, "a", long_ago, 0), 0);

    struct disk *disk = open_disk("a", OPEN_WRITE);

    assert_true(disk->info.can.resize && disk->info.filesystem);
    assert_int_equal(disk->info.stamp.mtime, SECOND + 5);
    expect_pattern(disk, 5000);
    assert_int_equal(disk_probe(disk, &probe), 0);
    assert_int_equal(disk_flush(disk), 0);
    assert_int_equal(disk_close(disk), 0);
    assert_int_equal(disk_look(disk, &after), 0);
    assert_memory_equal(&after.stamp, &disk->info.stamp, sizeof after.stamp);
    assert_int_equal(disk_open(disk, OPEN_WRITE), 0);
    assert_int_equal(disk_write(disk, pattern, 0, PAGE_BYTES), 0);
    assert_int_equal(disk_stat(disk), 0);
    assert_true(disk->info.stamp.mtime > after.stamp.mtime);
    disk_free(disk);
}

FIBER_TEST(one_writer_holds_a_file_under_any_name)
{
    struct disk *disk = open_disk("a", OPEN_CREATE);

    assert_int_equal(link("a", "b"), 0);
    assert_int_equal(try_open("a", OPEN_CREATE), -EEXIST);
    assert_int_equal(try_open("b", OPEN_WRITE), -EBUSY);
    assert_int_equal(try_open("b", OPEN_READ), 0);
    disk_free(disk);
    assert_int_equal(try_open("b", OPEN_WRITE), 0);
}

FIBER_TEST(a_writer_is_found_by_its_descriptor_or_its_mapping)
{
    make_file("a", PAGE_BYTES);

    struct disk *disk = open_disk("a", OPEN_READ);
    int reader = open("a", O_RDONLY), writer = open("a", O_RDWR);
    void *mapping = mmap(NULL, PAGE_BYTES, PROT_WRITE, MAP_SHARED, writer, 0);

    assert_int_equal(disk_find_writers(disk), WRITERS_SOME);
    close(writer);
    assert_int_equal(disk_find_writers(disk), WRITERS_SOME);
    assert_int_equal(munmap(mapping, PAGE_BYTES), 0);
    assert_int_equal(disk_find_writers(disk), WRITERS_NONE);

    assert_int_equal(disk_open(disk, OPEN_WRITE), 0);
    assert_int_equal(disk_find_writers(disk), WRITERS_UNKNOWN);
    close(reader);
    assert_int_equal(disk_find_writers(disk), WRITERS_NONE);
    disk_free(disk);
}

FIBER_TEST(what_is_not_a_member_is_refused)
{
    assert_int_equal(try_open("a", OPEN_READ), -ENOENT);
    assert_int_equal(mkfifo("a", 0600), 0);
    assert_int_equal(try_open("a", OPEN_READ), -ENOTBLK);
    assert_int_equal(try_open("a", OPEN_WRITE), -ENOTBLK);
    assert_int_equal(try_open(folder, OPEN_READ), -ENOTBLK);
}

FIBER_TEST(a_file_that_took_our_place_is_not_removed)
{
    struct disk *disk = open_disk("a", OPEN_CREATE);
    struct disk_info now;

    make_file("b", 10);
    assert_int_equal(rename("b", "a"), 0);
    assert_int_equal(disk_remove(disk), -ESTALE);
    assert_int_equal(disk_look(disk, &now), 0);
    assert_int_equal(now.stamp.size, 10);
    assert_int_not_equal(now.stamp.inode, disk->info.stamp.inode);
    assert_int_equal(now.drive, disk->info.drive);
    disk_free(disk);
}

FIBER_TEST(space_is_really_reserved)
{
    struct disk *disk = open_disk("a", OPEN_CREATE);
    struct stat status;

    assert_int_equal(disk_reserve(disk, 0, MIB), 0);
    assert_int_equal(stat("a", &status), 0);
    assert_int_equal(status.st_size, MIB);
    assert_true((uint64_t)status.st_blocks * 512 >= MIB);
    assert_int_equal(disk_truncate(disk, 100), 0);
    assert_int_equal(disk_stat(disk), 0);
    assert_int_equal(disk->info.stamp.size, 100);
    disk_free(disk);
}

FIBER_TEST(a_block_is_a_hole_only_if_all_of_it_is)
{
    struct disk *disk = open_disk("a", OPEN_CREATE);
    struct disk_holes holes = {.block_size = MIB};

    /* Blocks 0 and 1 have a page at one end; 3 has a byte that is not yet on the disk. */
    assert_int_equal(disk_write(disk, pattern, 9 * MIB - PAGE_BYTES, 2 * PAGE_BYTES), 0);
    assert_int_equal(disk_write(disk, pattern, 11 * MIB + PAGE_BYTES, 1), 0);
    assert_int_equal(disk_find_holes(disk, 8 * MIB, 6, &holes), 0);
    assert_int_equal(holes.bits[0], 1 << 2 | 1 << 4 | 1 << 5);
    assert_int_equal(disk_stat(disk), 0);
    assert_true(disk->info.sparse);
    disk_free(disk);
    make_file("b", MIB);
    disk = open_disk("b", OPEN_READ);
    assert_false(disk->info.sparse);
    disk_free(disk);
}

FIBER_TEST(a_write_that_falls_short_is_an_error)
{
    struct disk *disk = open_disk("a", OPEN_CREATE);
    struct rlimit before;

    getrlimit(RLIMIT_FSIZE, &before);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB, before.rlim_max});

    int result = disk_write(disk, pattern, 0, 2 * MIB);

    setrlimit(RLIMIT_FSIZE, &before);
    assert_int_equal(result, -EFBIG);
    disk_free(disk);
}

/* A loop device over "a", which goes away when the descriptor is closed. */
static int attach(unsigned sector, char path[static 32])
{
    int control = open("/dev/loop-control", O_RDWR), backing = open("a", O_RDWR), fd = -1;
    struct loop_config config = {
        .fd = backing, .block_size = sector, .info.lo_flags = LO_FLAGS_AUTOCLEAR};

    /* Another process may take the free device first. */
    for (int tries = 0; tries < 20 && fd < 0; tries++) {
        snprintf(path, 32, "/dev/loop%d", ioctl(control, LOOP_CTL_GET_FREE));
        fd = open(path, O_RDWR | O_CLOEXEC);
        if (fd >= 0 && ioctl(fd, LOOP_CONFIGURE, &config) < 0) {
            close(fd);
            fd = -1;
        }
    }
    close(control);
    close(backing);
    assert_true(fd >= 0);
    return fd;
}

static void use_device(unsigned sector, size_t size)
{
    char path[32];

    make_file("a", size);

    int fd = attach(sector, path);
    struct disk *disk = open_disk(path, OPEN_WRITE);

    assert_false(disk->info.can.resize);
    assert_int_equal(disk->info.stamp.size, size);
    assert_int_equal(open(path, O_RDONLY | O_EXCL), -1);
    assert_int_equal(try_open(path, OPEN_WRITE), -EBUSY);
    memset(buffer, 0, size);
    assert_int_equal(disk_write(disk, buffer, 0, size), 0);
    assert_int_equal(disk_write(disk, pattern, 0, size - 100), 0);
    expect_pattern(disk, size - 100);
    assert_int_equal(disk_write(disk, pattern, 0, size), 0);
    expect_pattern(disk, size);
    assert_int_equal(disk_write(disk, pattern, 0, size + PAGE_BYTES), -ENOSPC);
    assert_int_equal(disk_reserve(disk, 0, size + 1), -ENOSPC);

    /* A device that has shrunk under us must not pass for a blank one. */
    assert_int_equal(truncate("a", 0) || ioctl(fd, LOOP_SET_CAPACITY), 0);
    assert_int_equal(disk_read(disk, buffer, 0, PAGE_BYTES), -EIO);
    disk_free(disk);
    close(fd);
    unlink("a");
}

FIBER_TEST(devices_of_both_sector_sizes_work_to_their_last_byte)
{
    use_device(512, MIB + 3 * (size_t)512);
    use_device(4096, MIB + PAGE_BYTES);
}

static void expect_probe(const char *path, const char *signature, const char *mounted)
{
    struct disk *disk = open_disk(path, OPEN_READ);
    struct disk_probe probe;

    assert_int_equal(disk_probe(disk, &probe), 0);
    assert_string_equal(probe.signature, signature);
    assert_string_equal(probe.mounted, mounted);
    disk_free(disk);
}

static void make_filesystem(void)
{
    int status = -1;
    pid_t child = fork();

    if (!child)
        _exit(execl("/sbin/mkfs.ext4", "/sbin/mkfs.ext4", "-q", "a", NULL));
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
}

FIBER_TEST(a_mount_is_found_through_a_loop_device)
{
    char path[32], point[128], words[160];

    snprintf(point, sizeof point, "%s/mount point", folder);
    snprintf(words, sizeof words, "read-write at %s", point);
    make_file("a", HALF);
    make_file("b", HALF);
    expect_probe("a", "", "");
    make_filesystem();

    int fd = attach(512, path);

    assert_int_equal(mkdir(point, 0700) || mount(path, point, "ext4", MS_RDONLY, NULL), 0);
    expect_probe("a", "ext4", "");
    assert_int_equal(mount(path, point, "ext4", MS_REMOUNT, NULL), 0);
    expect_probe(path, "ext4", words);
    expect_probe("a", "ext4", words);
    expect_probe("b", "", "");
    assert_int_equal(umount(point), 0);
    expect_probe(path, "ext4", "");
    close(fd);
}

/* The /dev here is an empty one that only this process sees. */
FIBER_TEST(no_file_is_made_among_the_devices)
{
    assert_int_equal(mount("none", "/dev", "tmpfs", 0, NULL), 0);
    assert_int_equal(symlink("/dev", "a") || mkdir("/dev/shm", 0700), 0);
    assert_int_equal(try_open("/dev/absent", OPEN_CREATE), -ENODEV);
    assert_int_equal(try_open("a/absent", OPEN_CREATE), -ENODEV);
    assert_int_equal(access("/dev/absent", F_OK), -1);
    assert_int_equal(try_open("/dev/shm/absent", OPEN_CREATE), 0);
    assert_int_equal(umount("/dev"), 0);
}

FIBER_TEST(a_full_filesystem_is_reported)
{
    assert_int_equal(mkdir("a", 0700) || mount("none", "a", "tmpfs", 0, "size=1m"), 0);

    struct disk *disk = open_disk("a/file", OPEN_CREATE);

    assert_int_equal(disk_reserve(disk, 0, 2 * MIB), -ENOSPC);
    assert_int_equal(disk_write(disk, pattern, 0, 2 * MIB), -ENOSPC);
    disk_free(disk);
    assert_int_equal(umount("a"), 0);
}

FIBER_TEST(an_unknown_filesystem_is_not_asked_for_holes)
{
    struct disk_holes holes = {.block_size = PAGE_BYTES};

    assert_int_equal(mkdir("a", 0700) || mount("none", "a", "ramfs", 0, NULL), 0);

    struct disk *disk = open_disk("a/file", OPEN_CREATE);

    assert_int_equal(disk_find_holes(disk, 0, 8, &holes), -EOPNOTSUPP);
    assert_int_equal(holes.bits[0], 0);
    disk_free(disk);
    assert_int_equal(umount("a"), 0);
}

static bool have_devices_and_private_mounts(void)
{
    return access("/dev/loop-control", W_OK) == 0 && unshare(CLONE_NEWNS) == 0 &&
           mount("none", "/", "none", MS_REC | MS_PRIVATE, NULL) == 0;
}

int main(void)
{
    const struct CMUnitTest files[] = {
        FIXTURE_TEST(any_size_is_written_exactly_and_read_with_zeros_after),
        FIXTURE_TEST(tails_written_at_once_leave_their_neighbours_alone),
        FIXTURE_TEST(only_a_write_moves_the_stamp),
        FIXTURE_TEST(one_writer_holds_a_file_under_any_name),
        FIXTURE_TEST(a_writer_is_found_by_its_descriptor_or_its_mapping),
        FIXTURE_TEST(what_is_not_a_member_is_refused),
        FIXTURE_TEST(a_file_that_took_our_place_is_not_removed),
        FIXTURE_TEST(space_is_really_reserved),
        FIXTURE_TEST(a_write_that_falls_short_is_an_error),
    };
    const struct CMUnitTest tmpfs[] = {
        cmocka_unit_test_setup_teardown(any_size_is_written_exactly_and_read_with_zeros_after,
                                        set_up_tmpfs, tear_down),
        cmocka_unit_test_setup_teardown(a_block_is_a_hole_only_if_all_of_it_is, set_up_tmpfs,
                                        tear_down),
    };
    const struct CMUnitTest devices[] = {
        FIXTURE_TEST(devices_of_both_sector_sizes_work_to_their_last_byte),
        FIXTURE_TEST(a_mount_is_found_through_a_loop_device),
        FIXTURE_TEST(no_file_is_made_among_the_devices),
        FIXTURE_TEST(a_full_filesystem_is_reported),
        FIXTURE_TEST(an_unknown_filesystem_is_not_asked_for_holes),
    };
    int failed = cmocka_run_group_tests(files, NULL, NULL);

    failed += cmocka_run_group_tests(tmpfs, NULL, NULL);
    if (have_devices_and_private_mounts())
        return failed + cmocka_run_group_tests(devices, NULL, NULL);
    print_message("[  SKIPPED ] loop devices and mounts: they need root and /dev/loop-control\n");
    return failed;
}
