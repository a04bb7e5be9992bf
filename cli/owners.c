#include "cli/owners.h"

#include "cli/btrfs.h"
#include "daemon/text/path_text.h"
#include "daemon/text/text.h"
#include "runtime/util.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/fsmap.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#define RECORDS_AT_ONCE 256
#define MAX_DEPTH 900 /* each level holds a descriptor, and a process is often allowed 1024 */

const char *const range_state_words[RANGE_STATES] = {"lost", "undecided"};

struct walk {
    struct owners *owners;
    struct fiemap *map;
    uint64_t mount; /* of the top folder */
};

/* "path" cannot hold every name, since JSON is UTF-8; "quoted" does, for a shell or a person. */
static json_t *name_json(const char *path)
{
    char *quoted = path_to_value(path);

    if (*quoted != '$') {
        quoted = must(realloc(quoted, SHELL_WORD_BYTES(strlen(path))));
        quote_for_shell(quoted, path);
    }

    json_t *name = json_pack("{so ss}", "path", text_json(path), "quoted", quoted);

    free(quoted);
    return name;
}

static void leave_unsearched(struct walk *walk, const char *path, const char *cause)
{
    json_t *entry = name_json(path);

    json_object_set_new(entry, "cause", text_json(cause));
    json_array_append_new(walk->owners->unsearched, entry);
}

void owners_claim(struct owners *owners, enum owner owner, uint64_t physical, uint64_t length,
                  uint64_t bytes[static RANGE_STATES])
{
    int64_t start = (int64_t)physical + owners->offset, end = start + (int64_t)length;

    for (unsigned state = 0; state < RANGE_STATES; state++) {
        struct range rest = {(uint64_t)MAX(start, 0), (uint64_t)MAX(end, 0)}, hit;

        for (; spans_first(&owners->wanted[state], rest, &hit); rest.start = hit.end) {
            if (owner != OWNER_UNKNOWN)
                spans_add(&owners->owned[owner], hit.start, hit.end);
            bytes[state] += hit.end - hit.start;
        }
    }
}

/*
 * An unwritten extent reads as zeros whatever the disk holds, and a delayed one is not on the disk
 * yet. FIEMAP_FLAG_SYNC would place that, but by writing. Returns 0 or -errno.
 */
static int claim_extents(struct walk *walk, int fd, uint64_t bytes[static RANGE_STATES])
{
    struct fiemap *map = walk->map;
    uint64_t unwritten[RANGE_STATES] = {0};

    for (uint64_t next = 0;;) {
        *map = (struct fiemap){
            .fm_start = next, .fm_length = FIEMAP_MAX_OFFSET, .fm_extent_count = RECORDS_AT_ONCE};
        if (ioctl(fd, FS_IOC_FIEMAP, map))
            return -errno;
        for (unsigned i = 0; i < map->fm_mapped_extents; i++) {
            const struct fiemap_extent *extent = &map->fm_extents[i];

            if (extent->fe_flags & FIEMAP_EXTENT_UNWRITTEN)
                owners_claim(walk->owners, OWNER_FREE, extent->fe_physical, extent->fe_length,
                             unwritten);
            else if (!(extent->fe_flags & FIEMAP_EXTENT_UNKNOWN))
                owners_claim(walk->owners, OWNER_FILE, extent->fe_physical, extent->fe_length,
                             bytes);
            if (extent->fe_flags & FIEMAP_EXTENT_LAST)
                return 0;
            next = extent->fe_logical + extent->fe_length;
        }
        if (!map->fm_mapped_extents)
            return 0;
    }
}

/* The extents of such a file are on another device of an XFS. */
static bool is_realtime(int fd)
{
    struct fsxattr attributes;

    return !ioctl(fd, FS_IOC_FSGETXATTR, &attributes) && attributes.fsx_xflags & FS_XFLAG_REALTIME;
}

/* XFS does not map folders. Their blocks stay unclaimed, and so are reported as unknown. */
static void map_file(struct walk *walk, int fd, const char *path, uint64_t inode, bool is_folder)
{
    uint64_t bytes[RANGE_STATES] = {0};

    if (is_realtime(fd)) {
        leave_unsearched(walk, path, "it is on a realtime device");
        return;
    }

    int result = walk->owners->btrfs ? btrfs_claim_file(walk->owners, fd, inode, bytes)
                                     : claim_extents(walk, fd, bytes);

    if (result && !(is_folder && result == -EOPNOTSUPP))
        leave_unsearched(walk, path, strerror(-result));
    if (!bytes[RANGE_LOST] && !bytes[RANGE_UNDECIDED])
        return;

    json_t *file = name_json(path);

    json_object_update_new(file, json_pack("{sb sI sI}", "folder", is_folder, "lost_bytes",
                                           (json_int_t)bytes[RANGE_LOST], "undecided_bytes",
                                           (json_int_t)bytes[RANGE_UNDECIDED]));
    json_array_append_new(walk->owners->files, file);
}

int owners_open_folder(int parent, const char *name)
{
    int flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    int fd = openat(parent, name, flags | O_NOATIME);

    return fd < 0 && errno == EPERM ? openat(parent, name, flags) : fd;
}

/* 0 if it is not known. */
static uint64_t mount_of(int parent, const char *name)
{
    struct statx status;

    return statx(parent, name, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT, STATX_MNT_ID, &status) ||
                   !(status.stx_mask & STATX_MNT_ID)
               ? 0
               : status.stx_mnt_id;
}

static void walk_folder(struct walk *walk, int fd, const char *path, unsigned depth);

/* NOLINTNEXTLINE(misc-no-recursion): MAX_DEPTH bounds it. */
static void visit(struct walk *walk, int parent, const char *name, const char *path, unsigned depth)
{
    struct stat status;

    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT)) {
        leave_unsearched(walk, path, strerror(errno));
        return;
    }

    bool is_folder = S_ISDIR(status.st_mode);

    if (!is_folder && !S_ISREG(status.st_mode))
        return;

    /* Each subvolume of a Btrfs has a device number of its own. */
    bool is_here = status.st_dev == walk->owners->device ||
                   (walk->owners->btrfs && walk->mount && mount_of(parent, name) == walk->mount);

    if (!is_here || depth > MAX_DEPTH) {
        leave_unsearched(walk, path,
                         depth > MAX_DEPTH ? "it lies too deep"
                                           : "another filesystem is mounted there");
        return;
    }

    int fd = is_folder ? owners_open_folder(parent, name)
                       : openat(parent, name, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);

    if (fd < 0) {
        leave_unsearched(walk, path, strerror(errno));
        return;
    }
    map_file(walk, fd, path, status.st_ino, is_folder);
    if (is_folder)
        walk_folder(walk, fd, path, depth + 1);
    else
        close(fd);
}

/* Closes `fd`. NOLINTNEXTLINE(misc-no-recursion) */
static void walk_folder(struct walk *walk, int fd, const char *path, unsigned depth)
{
    DIR *folder = fdopendir(fd);

    if (!folder) {
        leave_unsearched(walk, path, strerror(errno));
        close(fd);
        return;
    }
    for (const struct dirent *entry; errno = 0, (entry = readdir(folder));) {
        if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
            continue;

        size_t size = strlen(path) + strlen(entry->d_name) + 2;
        char *child = NEW(char, size);

        snprintf(child, size, "%s/%s", path[1] ? path : "", entry->d_name);
        visit(walk, fd, entry->d_name, child, depth);
        free(child);
    }
    if (errno)
        leave_unsearched(walk, path, strerror(errno));
    closedir(folder);
}

/* Any special owner but "free" and "unknown" is one of the filesystem's own structures. */
static void claim_record(struct owners *owners, const struct fsmap *record)
{
    uint64_t bytes[RANGE_STATES] = {0};

    if (record->fmr_device == owners->device && record->fmr_flags & FMR_OF_SPECIAL_OWNER &&
        record->fmr_owner != FMR_OWN_UNKNOWN)
        owners_claim(owners, record->fmr_owner == FMR_OWN_FREE ? OWNER_FREE : OWNER_METADATA,
                     record->fmr_physical, record->fmr_length, bytes);
}

/* What a failure leaves unclaimed is reported as unknown. */
static void map_window(struct owners *owners, int fd, struct range window)
{
    struct fsmap_head *head = must(calloc(1, fsmap_sizeof(RECORDS_AT_ONCE)));
    uint32_t device = (uint32_t)owners->device;

    head->fmh_count = RECORDS_AT_ONCE;
    head->fmh_keys[0] = (struct fsmap){.fmr_device = device, .fmr_physical = window.start};
    head->fmh_keys[1] = (struct fsmap){.fmr_device = device,
                                       .fmr_flags = UINT32_MAX,
                                       .fmr_physical = window.end,
                                       .fmr_owner = UINT64_MAX,
                                       .fmr_offset = UINT64_MAX};
    while (!ioctl(fd, FS_IOC_GETFSMAP, head) && head->fmh_entries) {
        for (unsigned i = 0; i < head->fmh_entries; i++)
            claim_record(owners, &head->fmh_recs[i]);
        if (head->fmh_entries < RECORDS_AT_ONCE)
            break;
        fsmap_advance(head);
    }
    free(head);
}

/* ext4 leaves out a structure that lies only partly between the keys, so they are set wide apart.
 */
static void map_space(struct owners *owners, int fd)
{
    uint64_t offset = (uint64_t)owners->offset;
    struct spans windows = {0};

    for (unsigned state = 0; state < RANGE_STATES; state++) {
        const struct spans *wanted = &owners->wanted[state];

        for (size_t i = 0; i < wanted->count; i++)
            spans_add(&windows, round_down(wanted->items[i].start - offset, GIB),
                      round_up(wanted->items[i].end - offset, GIB));
    }
    spans_settle(&windows);
    for (size_t i = 0; i < windows.count; i++)
        map_window(owners, fd, windows.items[i]);
    spans_clear(&windows);
}

void owners_find(struct owners *owners, int folder, const char *path)
{
    size_t map_bytes = sizeof(struct fiemap) + RECORDS_AT_ONCE * sizeof(struct fiemap_extent);
    struct walk walk = {owners, must(calloc(1, map_bytes)), mount_of(folder, ".")};

    if (owners->btrfs)
        btrfs_claim_space(owners, folder);
    else
        map_space(owners, folder);
    visit(&walk, folder, ".", path, 0);
    free(walk.map);
}
