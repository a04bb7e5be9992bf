#include "device/file.h"

#include "device/read_only_flag.h"
#include "device/sharing.h"
#include "device/topology.h"
#include "runtime/util.h"

#include <blkid.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <unistd.h>

/* Without O_NONBLOCK, a FIFO that took the member's place would never open. */
#define OPEN_FLAGS (O_CLOEXEC | O_NOCTTY | O_NONBLOCK)

static int checked(int returned)
{
    return returned < 0 ? -errno : 0;
}

void file_init(struct file *file, const char *path)
{
    *file = (struct file){.path = must(strdup(path)), .fd = -1, .backing_fd = -1};
    pthread_mutex_init(&file->flags, NULL);
}

static int close_file(struct file *file)
{
    int fd = file->fd;

    /* While our claim still keeps every mount out. */
    if (file->protects)
        flag_set_claimed(fd);
    file->claimed = file->protects = false;
    if (file->backing_fd >= 0)
        close(file->backing_fd);
    file->fd = file->backing_fd = -1;
    return fd < 0 ? 0 : checked(close(fd));
}

void file_destroy(struct file *file)
{
    close_file(file);
    pthread_mutex_destroy(&file->flags);
    free(file->path);
}

/* Of `path`, or with an empty one of `fd`. */
static int get_status(int fd, const char *path, struct statx *status)
{
    if (statx(fd, path, *path ? 0 : AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME, status) < 0)
        return -errno;
    return S_ISREG(status->stx_mode) || S_ISBLK(status->stx_mode) ? 0 : -ENOTBLK;
}

/* Unsigned, because a user can set a time that does not fit. */
static uint64_t nanoseconds(struct statx_timestamp time)
{
    return (uint64_t)time.tv_sec * SECOND + time.tv_nsec;
}

/* `fd` is needed only for a block device. */
static int describe(int fd, const struct statx *status, struct disk_info *info)
{
    struct node node = node_of(status);

    *info = (struct disk_info){.stamp.inode = node.inode,
                               .can = S_ISREG(status->stx_mode) ? FILE_CAPABILITIES
                                                                : BLOCK_DEVICE_CAPABILITIES,
                               .filesystem = node.filesystem,
                               .drive = topology_drive(node)};
    if (!S_ISREG(status->stx_mode)) {
        info->stamp.birth = topology_serial(node.inode);
        info->read_only = flag_is_set(fd);
        info->whole = topology_whole(node.inode);
        info->traffic = topology_traffic(info->whole);
        return checked(ioctl(fd, BLKGETSIZE64, &info->stamp.size));
    }
    info->sparse = status->stx_blocks * 512 < status->stx_size;
    info->stamp.size = status->stx_size;
    info->stamp.mtime = (int64_t)nanoseconds(status->stx_mtime);
    info->stamp.ctime = (int64_t)nanoseconds(status->stx_ctime);
    info->stamp.birth = status->stx_mask & STATX_BTIME ? nanoseconds(status->stx_btime) : 0;
    return 0;
}

static int describe_open(int fd, struct disk_info *info)
{
    struct statx status;
    int result = get_status(fd, "", &status);

    return result ? result : describe(fd, &status, info);
}

/* A filesystem that has met errors may refuse writes without saying that it is read-only. A write
 * of no bytes is refused like any other, and changes nothing. */
static bool has_become_read_only(const struct file *file)
{
    struct statvfs status;

    return (!file->is_device && !fstatvfs(file->fd, &status) && status.f_flag & ST_RDONLY) ||
           (pwrite(file->fd, "", 0, 0) < 0 && (errno == EROFS || errno == EPERM));
}

static struct file_room find_room(int fd)
{
    struct statvfs filesystem;
    struct statx status;

    if (fstatvfs(fd, &filesystem) || !filesystem.f_blocks || get_status(fd, "", &status))
        return (struct file_room){0};
    return (struct file_room){status.stx_size - MIN(status.stx_blocks * 512, status.stx_size),
                              (uint64_t)filesystem.f_bavail * filesystem.f_frsize};
}

static int stat_file(struct file *file, struct request *request)
{
    int result = describe_open(file->fd, &request->info);

    if (!result && request->check_writable && has_become_read_only(file))
        return -EROFS;
    if (!result && request->find_room && request->info.can.resize)
        request->info.room = find_room(file->fd);
    if (!result && request->find_writers && request->info.can.keep_mtime) {
        pthread_mutex_lock(&file->flags);
        request->info.writers = sharing_find_writers(file->fd);
        pthread_mutex_unlock(&file->flags);
    }
    return result;
}

static int look(const char *path, struct disk_info *info)
{
    struct statx status;
    int result = get_status(AT_FDCWD, path, &status);

    if (result || S_ISREG(status.stx_mode))
        return result ? result : describe(-1, &status, info);

    int fd = open(path, O_RDONLY | OPEN_FLAGS);

    if (fd < 0)
        return -errno;
    result = describe_open(fd, info);
    close(fd);
    return result;
}

static int resolve_folder(const char *path, char folder[static PATH_MAX])
{
    char *copy = must(strdup(path));
    int result = realpath(dirname(copy), folder) ? 0 : -errno;

    free(copy);
    return result;
}

static int flush_folder(const char *folder)
{
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0)
        return -errno;

    int result = checked(fsync(fd));

    close(fd);
    return result;
}

static bool is_within(const char *path, const char *folder)
{
    size_t length = strlen(folder);

    return strncmp(path, folder, length) == 0 && (path[length] == '/' || !path[length]);
}

/* An absent name there is an absent disk, and a file in its place would live in memory. */
static bool is_for_devices(const char *folder)
{
    return is_within(folder, "/dev") && !is_within(folder, "/dev/shm");
}

static int look_at_folder(const char *path, struct disk_info *info)
{
    char folder[PATH_MAX];
    struct statx status;
    int result = resolve_folder(path, folder)
                     ?: is_for_devices(folder)
                        ? -ENODEV
                        : checked(statx(AT_FDCWD, folder, 0, STATX_BASIC_STATS, &status));

    if (!result)
        *info = (struct disk_info){.drive = topology_drive(node_of(&status))};
    return result;
}

static int create(struct file *file)
{
    char folder[PATH_MAX];
    int result = resolve_folder(file->path, folder);

    if (result)
        return result;
    if (is_for_devices(folder))
        return access(file->path, F_OK) == 0 ? -EEXIST : -ENODEV;
    file->fd = open(file->path, O_RDWR | O_CREAT | O_EXCL | OPEN_FLAGS, 0600);
    if (file->fd < 0)
        return -errno;
    result = flush_folder(folder);
    if (result)
        unlink(file->path);
    return result;
}

/* Looks first, because merely opening a character device can set it going. */
static int open_existing(struct file *file, bool writable)
{
    struct statx status;
    int result = get_status(AT_FDCWD, file->path, &status);

    if (result)
        return result;

    int flags = (writable ? O_RDWR | O_EXCL : O_RDONLY) | OPEN_FLAGS;

    file->fd = open(file->path, flags);
    /* Someone has a lease on the file, as Samba and the NFS server do, and has now been told to
     * give it up. An open that may block waits for that. */
    if (file->fd < 0 && errno == EWOULDBLOCK)
        file->fd = open(file->path, flags & ~O_NONBLOCK);
    return checked(file->fd);
}

/* A file that we may not open, or that has been deleted, cannot be locked. */
static int lock_backing_file(struct file *file, dev_t device)
{
    char path[PATH_MAX];

    if (!topology_backing_file(device, path))
        return 0;
    file->backing_fd = open(path, O_RDONLY | OPEN_FLAGS);
    return file->backing_fd >= 0 && sharing_lock_part(file->backing_fd) == -EBUSY ? -EBUSY : 0;
}

/* O_EXCL has claimed a device, and udev would put off all of its events while it had a flock() too.
 * QEMU heeds neither of the two, so its own locks are taken as well. */
static int take_lock(struct file *file, const struct disk_info *info)
{
    if (!file->is_device && flock(file->fd, LOCK_EX | LOCK_NB) < 0)
        return errno == EWOULDBLOCK ? -EBUSY : -errno;
    return sharing_lock_image(file->fd)
               ?: file->is_device ? lock_backing_file(file, info->stamp.inode)
                                  : 0;
}

/* Transfers are aligned to pages, which is too little for a filesystem on larger sectors. */
static bool takes_direct_pages(int fd)
{
    struct statx status;

    return statx(fd, "", AT_EMPTY_PATH, STATX_DIOALIGN, &status) < 0 ||
           !(status.stx_mask & STATX_DIOALIGN) || status.stx_dio_offset_align <= PAGE_BYTES;
}

static bool is_on_tmpfs(int fd)
{
    struct statfs status;

    return !fstatfs(fd, &status) && status.f_type == TMPFS_MAGIC;
}

static int prepare(struct file *file, enum open_mode mode, struct disk_info *info)
{
    int sector = PAGE_BYTES;
    int result = describe_open(file->fd, info);

    if (result)
        return result;
    file->is_device = !info->can.resize;
    file->device_bytes = info->stamp.size;
    if (file->is_device && ioctl(file->fd, BLKSSZGET, &sector) < 0)
        return -errno;
    if (sector > (int)PAGE_BYTES)
        return -EMEDIUMTYPE;
    file->alignment = (uint64_t)sector;
    /* This drops O_NONBLOCK too. A filesystem that refuses O_DIRECT runs buffered. */
    bool direct = takes_direct_pages(file->fd) && !fcntl(file->fd, F_SETFL, O_DIRECT);

    if (!direct && fcntl(file->fd, F_SETFL, 0) < 0)
        return -errno;
    file->takes_nowait = file->is_device && direct;
    file->in_memory = !file->is_device && is_on_tmpfs(file->fd);
    if (mode == OPEN_READ)
        return 0;
    result = take_lock(file, info);
    file->claimed = file->is_device;
    if (!result && mode == OPEN_WRITE_PROTECTED && info->read_only) {
        result = flag_clear(file->fd);
        file->protects = !result;
        result = result == -EACCES ? -EPROTECTED : result;
    }
    /* A read-only device can be opened for writing, and refuses only the writes. */
    return !result && file->is_device && has_become_read_only(file) ? -EROFS : result;
}

static int open_file(struct file *file, enum open_mode mode, struct disk_info *info)
{
    close_file(file);

    int result = mode == OPEN_CREATE ? create(file) : open_existing(file, mode != OPEN_READ);

    if (!result)
        result = prepare(file, mode, info);
    if (result)
        close_file(file);
    return result;
}

/* A member that libblkid cannot read has no signature: reading it in earnest will tell more. */
static void find_signature(int fd, struct disk_probe *probe)
{
    char path[32];
    const char *name = "";

    /* A descriptor of its own, since libblkid's reads are not aligned. */
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);

    blkid_probe blkid = blkid_new_probe_from_filename(path);

    if (blkid && blkid_probe_enable_partitions(blkid, 1) == 0 && blkid_do_fullprobe(blkid) == 0 &&
        blkid_probe_lookup_value(blkid, "TYPE", &name, NULL) < 0)
        blkid_probe_lookup_value(blkid, "PTTYPE", &name, NULL);
    snprintf(probe->signature, sizeof probe->signature, "%s", name);
    blkid_free_probe(blkid);
}

static int probe_file(const struct file *file, const struct request *request)
{
    struct disk_probe *probe = request->probe;
    struct statx status;
    int result = get_status(file->fd, "", &status);

    if (result)
        return result;
    if (!request->mounts_only)
        find_signature(file->fd, probe);
    probe->under_loop = topology_under_loop(node_of(&status));
    return topology_mount(node_of(&status), probe);
}

int file_end(const struct file *file, uint64_t *end)
{
    struct stat status;

    if (fstat(file->fd, &status) < 0)
        return -errno;
    *end = file->is_device ? file->device_bytes : (uint64_t)status.st_size;
    return 0;
}

bool file_has_shrunk(const struct file *file)
{
    uint64_t size;

    return file->is_device && (ioctl(file->fd, BLKGETSIZE64, &size) || size < file->device_bytes);
}

static int reserve(const struct file *file, uint64_t offset, uint64_t length)
{
    uint64_t end = 0;

    if (file->is_device)
        return offset + length <= file->device_bytes ? 0 : -ENOSPC;
    if (fallocate(file->fd, 0, (off_t)offset, (off_t)length) == 0)
        return 0;
    if (errno != EOPNOTSUPP)
        return -errno;

    /* A filesystem that cannot set space aside can still give the file its size. */
    int result = file_end(file, &end);

    if (result || end >= offset + length)
        return result;
    return checked(ftruncate(file->fd, (off_t)(offset + length)));
}

/* Data that was taken for a hole would later pass for damage, and be repaired to zeros. Some
 * filesystems, such as OpenZFS, have reported holes in data that was newly written. */
static bool reports_holes_truly(const struct file *file)
{
    struct statfs status;

    if (fstatfs(file->fd, &status) < 0)
        return false;

    uint32_t type = (uint32_t)status.f_type;

    return type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC || type == BTRFS_SUPER_MAGIC ||
           type == TMPFS_MAGIC;
}

/* Not SEEK_HOLE, which would walk the whole rest of a file that has none. */
static int find_holes(const struct file *file, const struct request *request)
{
    uint64_t size = request->holes->block_size, count = request->length / size;

    if (!reports_holes_truly(file))
        return -EOPNOTSUPP;
    for (uint64_t block = 0; block < count; block++) {
        off_t data = lseek(file->fd, (off_t)(request->offset + block * size), SEEK_DATA);

        if (data < 0 && errno != ENXIO)
            return -errno;
        for (;
             block < count && (data < 0 || request->offset + (block + 1) * size <= (uint64_t)data);
             block++)
            setbit(request->holes->bits, block);
    }
    return 0;
}

static int truncate_file(const struct file *file, uint64_t size, int64_t mtime)
{
    struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {mtime / SECOND, mtime % SECOND}};

    if (ftruncate(file->fd, (off_t)size) < 0)
        return -errno;
    return mtime > 0 ? checked(futimens(file->fd, times)) : 0;
}

static int remove_file(const struct file *file)
{
    char target[PATH_MAX];
    struct stat ours, named;

    if (fstat(file->fd, &ours) < 0 || !realpath(file->path, target) || stat(target, &named) < 0)
        return -errno;
    if (file->is_device)
        return -EINVAL;
    if (ours.st_dev != named.st_dev || ours.st_ino != named.st_ino)
        return -ESTALE;
    return unlink(target) < 0 ? -errno : flush_folder(dirname(target));
}

static int protect(struct file *file)
{
    if (!file->claimed)
        return flag_set(file->fd);

    /* Clearing a flag that is clear tells now whether we will be allowed to set it. */
    int result = checked(ioctl(file->fd, BLKROSET, &(int){0}));

    file->protects = !result;
    return result;
}

/* Other requests may go through the page cache meanwhile, which the kernel keeps coherent. */
int file_write_tail(struct file *file, const void *buffer, uint64_t offset, uint64_t length)
{
    pthread_mutex_lock(&file->flags);

    int flags = fcntl(file->fd, F_GETFL);
    int result = checked(fcntl(file->fd, F_SETFL, flags & ~O_DIRECT));

    for (uint64_t done = 0; !result && done < length;) {
        ssize_t written =
            pwrite(file->fd, (const char *)buffer + done, length - done, (off_t)(offset + done));

        if (written > 0)
            done += (uint64_t)written;
        else
            result = written ? -errno : -EIO;
    }
    fcntl(file->fd, F_SETFL, flags);
    pthread_mutex_unlock(&file->flags);
    return result;
}

int file_perform(struct file *file, struct request *request)
{
    switch (request->kind) {
    case REQUEST_LOOK:
        return (request->would_be ? look_at_folder : look)(file->path, &request->info);
    case REQUEST_OPEN:
        return open_file(file, request->mode, &request->info);
    case REQUEST_STAT:
        return stat_file(file, request);
    case REQUEST_PROBE:
        return probe_file(file, request);
    case REQUEST_HOLES:
        return find_holes(file, request);
    case REQUEST_FLUSH:
        /* Not fdatasync(): the times in a stamp must be durable too. */
        return checked(fsync(file->fd));
    case REQUEST_RESERVE:
        return reserve(file, request->offset, request->length);
    case REQUEST_TRUNCATE:
        return truncate_file(file, request->offset, request->info.stamp.mtime);
    case REQUEST_REMOVE:
        return remove_file(file);
    case REQUEST_PROTECT:
        return protect(file);
    case REQUEST_UNPROTECT:
        file->protects = false;
        return flag_clear(file->fd);
    case REQUEST_CLOSE:
        return close_file(file);
    default:
        return -EINVAL;
    }
}
