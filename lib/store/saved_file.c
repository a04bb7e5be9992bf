#include "store/saved_file.h"

#include "format/cursor.h"
#include "runtime/folder.h"
#include "runtime/log.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

#define MAGIC "gpuraid saved 1\n"
#define HEADER_BYTES 256 /* within one sector, so it is replaced whole */
#define KEEP_DAYS 30
/* Counting each file as this large also bounds how many there are. */
#define LEAST_FILE_BYTES (64 * KIB)
/* The rest of the system needs its filesystem too: a twentieth stays free, up to this. */
#define MOST_RESERVED_BYTES (256 * MIB)

/* An extent's head is a checksum of all that follows it, the offset, the length, and how many bytes
 * are stored. */
static void move_head(struct cursor *cursor, struct saved_extent *extent, uint32_t *stored)
{
    cursor_u64(cursor, &extent->offset);
    cursor_u32(cursor, &extent->length);
    cursor_u32(cursor, stored);
}

static uint64_t extent_sum(const uint8_t *head, uint32_t stored)
{
    return XXH3_64bits(head + sizeof(uint64_t), EXTENT_HEAD_BYTES - sizeof(uint64_t) + stored);
}

bool saved_chunk_add(struct saved_chunk *chunk, const struct saved_extent *extent)
{
    struct saved_extent copy = *extent;
    uint32_t stored = is_all_zeros(extent->bytes, extent->length) ? 0 : extent->length;
    uint8_t *head = chunk->bytes + chunk->length;
    struct cursor cursor = cursor_writing(head, sizeof(uint64_t), EXTENT_HEAD_BYTES);

    if (chunk->length + EXTENT_HEAD_BYTES + stored > sizeof chunk->bytes)
        return false;
    move_head(&cursor, &copy, &stored);
    memcpy(head + EXTENT_HEAD_BYTES, extent->bytes, stored);
    store_u64(head, extent_sum(head, stored));
    chunk->length += EXTENT_HEAD_BYTES + stored;
    return true;
}

bool saved_chunk_next(const struct saved_chunk *chunk, size_t *at, struct saved_extent *extent)
{
    const uint8_t *head = chunk->bytes + *at;
    struct cursor cursor = cursor_reading(head, sizeof(uint64_t), chunk->length - *at);
    uint32_t stored = 0;

    *extent = (struct saved_extent){0};
    move_head(&cursor, extent, &stored);
    if (cursor.overrun || !extent->length || extent->length > MAX_EXTENT_BYTES ||
        extent->offset > MAX_MEMBER_BYTES || extent->offset % PAGE_BYTES ||
        (stored && stored != extent->length) || stored > cursor.end - cursor.at ||
        load_u64(head) != extent_sum(head, stored))
        return false;
    extent->bytes = stored ? head + EXTENT_HEAD_BYTES : NULL;
    *at += EXTENT_HEAD_BYTES + stored;
    return true;
}

/* `end` counts the bytes of extents that follow the header. */
static void move_header(struct cursor cursor, struct saved_set *set, uint64_t *end)
{
    cursor_bytes(&cursor, set->uuid, sizeof set->uuid);
    cursor_bytes(&cursor, set->array, sizeof set->array - 1);
    cursor_bytes(&cursor, set->member, sizeof set->member - 1);
    cursor_i64(&cursor, &set->time);
    cursor_u64(&cursor, &set->bytes);
    cursor_u64(&cursor, end);
    cursor_u64(&cursor, &set->size);
}

static bool read_header(int fd, struct saved_set *set, uint64_t *end)
{
    uint8_t bytes[HEADER_BYTES];

    if (pread(fd, bytes, sizeof bytes, 0) != sizeof bytes ||
        memcmp(bytes, MAGIC, strlen(MAGIC)) != 0)
        return false;
    move_header(cursor_reading(bytes, strlen(MAGIC), sizeof bytes), set, end);
    return true;
}

static int write_durably(int fd, const uint8_t *bytes, size_t length, uint64_t offset)
{
    for (size_t done = 0; done < length;) {
        ssize_t written = pwrite(fd, bytes + done, length - done, (off_t)(offset + done));

        if (written <= 0)
            return written ? -errno : -EIO;
        done += (size_t)written;
    }
    return fsync(fd) ? -errno : 0;
}

static int write_header(int fd, struct saved_set *set, uint64_t end)
{
    uint8_t bytes[HEADER_BYTES] = MAGIC;

    move_header(cursor_writing(bytes, strlen(MAGIC), sizeof bytes), set, &end);
    return write_durably(fd, bytes, sizeof bytes, 0);
}

static int open_set(DIR *folder, const char *id, int flags)
{
    return openat(dirfd(folder), id, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
}

struct usage {
    uint64_t bytes, old_bytes;
    char oldest[NAME_MAX + 1]; /* of those that are old enough to be removed */
    time_t oldest_time;
};

static struct usage measure(DIR *folder)
{
    struct usage usage = {0};
    struct stat status;

    rewinddir(folder);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (fstatat(dirfd(folder), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) ||
            !S_ISREG(status.st_mode))
            continue;
        usage.bytes += MAX((uint64_t)status.st_size, LEAST_FILE_BYTES);
        if (time(NULL) - status.st_mtime < KEEP_DAYS * 86400L)
            continue;
        usage.old_bytes += MAX((uint64_t)status.st_size, LEAST_FILE_BYTES);
        if (!usage.oldest[0] || status.st_mtime < usage.oldest_time) {
            snprintf(usage.oldest, sizeof usage.oldest, "%s", entry->d_name);
            usage.oldest_time = status.st_mtime;
        }
    }
    return usage;
}

static bool filesystem_has_room(DIR *folder, uint64_t bytes)
{
    struct statvfs status;

    /* Some do not tell their size, and then the write finds out. */
    if (fstatvfs(dirfd(folder), &status) || !status.f_blocks)
        return true;
    return (uint64_t)status.f_bavail * status.f_frsize >=
           bytes + MIN((uint64_t)status.f_blocks * status.f_frsize / 20, MOST_RESERVED_BYTES);
}

/* -EFBIG if `limit` leaves none. A tentative set only counts on the room of the old ones. */
static int make_room(DIR *folder, const char *path, uint64_t limit, uint64_t bytes, bool tentative)
{
    for (;;) {
        struct usage usage = measure(folder);

        if (usage.bytes - usage.old_bytes + bytes > limit)
            return -EFBIG;

        int result = !tentative && usage.bytes + bytes > limit ? -EFBIG
                     : filesystem_has_room(folder, bytes)      ? 0
                                                               : -ENOSPC;

        if (!result || !usage.oldest[0] || unlinkat(dirfd(folder), usage.oldest, 0))
            return result;
        log_line(LOG_NOTICE, "removed %s/%s, which was over %d days old, to make room", path,
                 usage.oldest, KEEP_DAYS);
    }
}

static int append(DIR *folder, struct saved_set set, const struct saved_chunk *chunk)
{
    struct saved_extent extent;
    uint64_t end = 0;
    int fd = open_set(folder, set.id, O_RDWR | O_CREAT);

    if (fd < 0)
        return -errno;
    set.bytes = 0;

    bool is_new = !lseek(fd, 0, SEEK_END);
    int result = is_new || read_header(fd, &set, &end) ? 0 : -EIO;

    for (size_t at = 0; saved_chunk_next(chunk, &at, &extent);)
        set.bytes += extent.length;
    if (!result)
        result = write_durably(fd, chunk->bytes, chunk->length, HEADER_BYTES + end);
    if (!result)
        result = write_header(fd, &set, end + chunk->length);
    if (!result && is_new && fsync(dirfd(folder)))
        result = -errno;
    if (result && is_new)
        unlinkat(dirfd(folder), set.id, 0);
    close(fd);
    return result;
}

static int explain(int result, const char *path, uint64_t limit, struct error *error)
{
    if (result == -EFBIG)
        return error_fail(error,
                          "%s has no room within saved_limit (%" PRIu64
                          " bytes); remove files there that you no longer need, or raise the limit",
                          path, limit);
    if (result)
        return error_fail(error, "cannot write to %s: %s; put that right, or set state_dir", path,
                          strerror(-result));
    return 0;
}

int saved_file_append(const char *path, uint64_t limit, const struct saved_set *set,
                      const struct saved_chunk *chunk, struct error *error)
{
    DIR *folder = NULL;
    int result = folder_make(path) ?: folder_open(path, &folder);

    if (folder) {
        result = make_room(folder, path, limit, HEADER_BYTES + chunk->length, set->tentative)
                     ?: append(folder, *set, chunk);
        closedir(folder);
    }
    return explain(result, path, limit, error);
}

int saved_file_check_room(const char *path, uint64_t limit, uint64_t bytes, struct error *error)
{
    DIR *folder = NULL;
    int result = folder_make(path) ?: folder_open(path, &folder);

    if (folder) {
        result = make_room(folder, path, limit, 2 * (uint64_t)HEADER_BYTES + bytes, true);
        closedir(folder);
    }
    return explain(result, path, limit, error);
}

static bool read_chunk(int fd, struct saved_set *set, uint64_t *position, struct saved_chunk *chunk)
{
    struct saved_extent extent;
    uint64_t end = 0;
    size_t whole = 0;

    if (!read_header(fd, set, &end) || *position > end)
        return false;
    chunk->length = MIN(end - *position, sizeof chunk->bytes);
    if (pread(fd, chunk->bytes, chunk->length, (off_t)(HEADER_BYTES + *position)) !=
        (ssize_t)chunk->length)
        return false;
    while (saved_chunk_next(chunk, &whole, &extent))
        continue;
    chunk->length = whole;
    *position += whole;
    return whole || *position == end;
}

int saved_file_read(const char *path, struct saved_set *set, uint64_t *position,
                    struct saved_chunk *chunk, struct error *error)
{
    DIR *folder = NULL;
    int fd = strchr(set->id, '/') ? -ENOENT : folder_open(path, &folder);

    if (folder) {
        fd = open_set(folder, set->id, O_RDONLY);
        fd = fd < 0 ? -errno : fd;
        closedir(folder);
    }
    if (fd < 0)
        return error_advise(error, (struct advice){.kind = ADVISE_SEE_SAVED},
                            "cannot open %s/%s: %s", path, set->id, strerror(-fd));

    /* A set that is in use is not old, or it could be removed to save what it replaces. */
    futimens(fd, NULL);

    bool intact = read_chunk(fd, set, position, chunk);

    close(fd);
    return intact ? 0 : error_fail(error, "%s/%s is damaged, or is not a saved set", path, set->id);
}

void saved_file_remove(const char *path, const struct saved_set *set)
{
    DIR *folder = NULL;

    folder_open(path, &folder);
    if (!folder)
        return;
    unlinkat(dirfd(folder), set->id, 0);
    closedir(folder);
}

static void insert_by_time(struct saved_list *list, const struct saved_set *set)
{
    size_t i = list->count++;

    list->sets = must(reallocarray(list->sets, list->count, sizeof *set));
    for (; i && list->sets[i - 1].time > set->time; i--)
        list->sets[i] = list->sets[i - 1];
    list->sets[i] = *set;
}

int saved_file_list(const char *path, struct saved_list *list, struct error *error)
{
    DIR *folder = NULL;
    int result = folder_open(path, &folder);

    if (!folder)
        return result == -ENOENT ? 0
                                 : error_fail(error, "cannot read %s: %s", path, strerror(-result));

    for (const struct dirent *entry; (entry = readdir(folder));) {
        struct saved_set set = {0};
        uint64_t end = 0;
        int fd =
            strlen(entry->d_name) < sizeof set.id ? open_set(folder, entry->d_name, O_RDONLY) : -1;

        if (fd < 0)
            continue;
        memcpy(set.id, entry->d_name, strlen(entry->d_name));
        if (read_header(fd, &set, &end))
            insert_by_time(list, &set);
        close(fd);
    }
    closedir(folder);
    return 0;
}
