#include "device/topology.h"

#include "runtime/util.h"

#include <fcntl.h>
#include <glob.h>
#include <libmount.h>
#include <limits.h>
#include <stdio.h>
#include <sys/sysmacros.h>
#include <unistd.h>
#include <xxhash.h>

#define SYSFS_SECTOR 512
/* The fields of a disk's `stat` that count sectors, from 1. */
#define STAT_WRITTEN 7
#define STAT_DISCARDED 14

struct node node_of(const struct statx *status)
{
    if (S_ISBLK(status->stx_mode))
        return (struct node){0, makedev(status->stx_rdev_major, status->stx_rdev_minor)};
    return (struct node){makedev(status->stx_dev_major, status->stx_dev_minor), status->stx_ino};
}

static bool read_line(const char *path, char *line, int size)
{
    FILE *file = fopen(path, "re");
    bool found = file && fgets(line, size, file);

    if (file)
        fclose(file);
    line[found ? strcspn(line, "\n") : 0] = '\0';
    return line[0];
}

static void attribute_path(dev_t device, const char *name, char path[static 128])
{
    snprintf(path, 128, "/sys/dev/block/%u:%u/%s", major(device), minor(device), name);
}

static bool read_attribute(dev_t device, const char *name, char value[static PATH_MAX])
{
    char path[128];

    attribute_path(device, name, path);
    return read_line(path, value, PATH_MAX);
}

static uint64_t read_number(dev_t device, const char *name)
{
    char text[PATH_MAX];

    return read_attribute(device, name, text) ? strtoull(text, NULL, 10) : 0;
}

/* From "major:minor". */
static struct node parse_device(const char *text)
{
    char *colon;
    unsigned long high = strtoul(text, &colon, 10);

    return (struct node){0, *colon == ':' ? makedev(high, strtoul(colon + 1, NULL, 10)) : 0};
}

dev_t topology_whole(dev_t device)
{
    char text[PATH_MAX];

    if (read_attribute(device, "partition", text) && read_attribute(device, "../dev", text))
        return parse_device(text).inode;
    return device;
}

struct traffic topology_traffic(dev_t device)
{
    char text[PATH_MAX], *next = text;
    struct traffic traffic = {0};

    if (!read_number(device, "queue/iostats") || !read_attribute(device, "stat", text))
        return traffic;
    for (unsigned field = 1; field <= STAT_DISCARDED; field++) {
        uint64_t number = strtoull(next, &next, 10);

        if (field == STAT_WRITTEN || field == STAT_DISCARDED)
            traffic.written += number * SYSFS_SECTOR;
    }
    traffic.sequence = read_number(device, "diskseq") + 1;
    return traffic;
}

bool topology_backing_file(dev_t device, char *path)
{
    return read_attribute(topology_whole(device), "loop/backing_file", path);
}

/* Takes what is cached, so that some other member's hung filesystem cannot hold this one up. */
static bool find_node(const char *path, struct node *node)
{
    struct statx status;

    if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &status) < 0)
        return false;
    *node = node_of(&status);
    return true;
}

static bool same_node(struct node a, struct node b)
{
    return a.filesystem == b.filesystem && a.inode == b.inode;
}

bool topology_under_loop(struct node node)
{
    char text[PATH_MAX];
    struct node backing;
    glob_t found;
    bool under = false;

    /* Only a device that is attached has the folder `loop`. */
    if (node.filesystem && glob("/sys/block/loop*/loop/../dev", 0, NULL, &found) == 0) {
        for (size_t i = 0; !under && i < found.gl_pathc; i++) {
            dev_t loop =
                read_line(found.gl_pathv[i], text, sizeof text) ? parse_device(text).inode : 0;

            under = topology_backing_file(loop, text) && find_node(text, &backing) &&
                    same_node(backing, node) && !read_number(loop, "ro");
        }
        globfree(&found);
    }
    return under;
}

static bool contains(const struct stack *stack, struct node node)
{
    for (unsigned i = 0; i < stack->count; i++)
        if (same_node(stack->extents[i].node, node))
            return true;
    return false;
}

static void push(struct stack *stack, struct extent extent)
{
    for (const struct extent *each = stack->extents; each < stack->extents + stack->count; each++)
        if (same_node(each->node, extent.node) && each->start == extent.start &&
            each->end == extent.end && each->whole == extent.whole)
            return;
    if (stack->count < MAX_EXTENTS)
        stack->extents[stack->count++] = extent;
}

static struct extent all_of(struct node node)
{
    return (struct extent){node, 0, UINT64_MAX, true};
}

static struct extent somewhere_in(struct node node)
{
    return (struct extent){node, 0, UINT64_MAX, false};
}

/* The same bytes on `below`, of which the device of `extent` is a slice from `offset` on. */
static struct extent shifted(struct extent extent, struct node below, uint64_t offset)
{
    uint64_t size = read_number(extent.node.inode, "size") * SYSFS_SECTOR;

    return (struct extent){below, offset + MIN(extent.start, size), offset + MIN(extent.end, size),
                           extent.whole};
}

/* The devices whose `dev` files in sysfs match the pattern. */
static void push_listed(struct stack *stack, const char *pattern)
{
    char text[PATH_MAX];
    glob_t found;

    if (glob(pattern, 0, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc; i++)
            if (read_line(found.gl_pathv[i], text, sizeof text))
                push(stack, somewhere_in(parse_device(text)));
    globfree(&found);
}

/* A device rests on its whole disk, on its backing file, or on what md or dm made it from. */
static void push_supports(struct stack *stack, struct extent extent)
{
    dev_t device = extent.node.inode, whole = topology_whole(device);
    char text[PATH_MAX];
    struct node backing;

    if (whole != device)
        push(stack,
             shifted(extent, (struct node){0, whole}, read_number(device, "start") * SYSFS_SECTOR));
    if (read_attribute(device, "loop/backing_file", text) && find_node(text, &backing))
        push(stack, shifted(extent, backing, read_number(device, "loop/offset")));
    attribute_path(device, "slaves/*/dev", text);
    push_listed(stack, text);
}

static void descend(struct stack *stack)
{
    for (unsigned i = 0; i < stack->count; i++) {
        struct node node = stack->extents[i].node;

        if (node.filesystem)
            push(stack, somewhere_in((struct node){0, node.filesystem}));
        else if (major(node.inode))
            push_supports(stack, stack->extents[i]);
    }
}

uint64_t topology_drive(struct node node)
{
    struct stack stack = {.count = 1, .extents = {all_of(node)}};

    descend(&stack);
    return stack.extents[stack.count - 1].node.inode;
}

uint64_t topology_sector(dev_t device)
{
    return read_number(topology_whole(device), "queue/logical_block_size");
}

uint64_t topology_serial(dev_t device)
{
    static const char *const names[] = {"wwid", "device/wwid", "serial", "device/serial",
                                        "dm/uuid"};
    char text[PATH_MAX];
    uint64_t start = read_number(device, "start");
    dev_t whole = topology_whole(device);

    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (read_attribute(whole, names[i], text))
            return XXH3_64bits_withSeed(text, strlen(text), start);
    return 0;
}

/*
 * Calls `visit` for each mount, until it returns true. Returns 0 or -errno. libmount has no locks,
 * so each call reads a table of its own.
 */
static int visit_mounts(bool (*visit)(struct libmnt_fs *mount, void *arg), void *arg)
{
    struct libmnt_table *table = must(mnt_new_table());
    struct libmnt_iter *iter = must(mnt_new_iter(MNT_ITER_FORWARD));
    struct libmnt_fs *mount;
    int result = mnt_table_parse_file(table, "/proc/self/mountinfo");

    while (!result && mnt_table_next_fs(table, iter, &mount) == 0)
        if (visit(mount, arg))
            break;
    mnt_free_iter(iter);
    mnt_unref_table(table);
    return result;
}

/* By the filesystem's own options, which a read-only bind mount does not hide. */
static bool is_writable(struct libmnt_fs *mount)
{
    return starts_with(mnt_fs_get_fs_options(mount) ?: "", "rw");
}

/* The table names only one device of a Btrfs. */
static void push_btrfs_siblings(struct stack *stack, dev_t device)
{
    char text[PATH_MAX];
    glob_t all;

    if (glob("/sys/fs/btrfs/*/devices/", 0, NULL, &all) == 0)
        for (size_t i = 0; i < all.gl_pathc; i++) {
            struct stack own = {0};

            snprintf(text, sizeof text, "%s*/dev", all.gl_pathv[i]);
            push_listed(&own, text);
            if (contains(&own, (struct node){0, device}))
                push_listed(stack, text);
        }
    globfree(&all);
}

/* Btrfs and FUSE give a made-up device number, and name the real thing as their source. */
static void push_mount(struct stack *stack, struct libmnt_fs *mount)
{
    const char *source = mnt_fs_get_source(mount);
    dev_t device = mnt_fs_get_devno(mount);
    struct node named;

    push(stack, somewhere_in((struct node){0, device}));
    if (major(device) || !source || source[0] != '/' || !find_node(source, &named))
        return;
    push(stack, somewhere_in(named));
    if (mnt_fs_match_fstype(mount, "btrfs"))
        push_btrfs_siblings(stack, named.inode);
}

struct mount_search {
    struct node node;
    struct disk_probe *probe;
};

static bool rests_on(struct libmnt_fs *mount, struct node node)
{
    struct stack stack = {0};

    push_mount(&stack, mount);
    descend(&stack);
    return contains(&stack, node);
}

static bool note_if_over(struct libmnt_fs *mount, void *arg)
{
    struct mount_search *search = arg;

    if (!is_writable(mount) || !rests_on(mount, search->node))
        return false;
    snprintf(search->probe->mounted, sizeof search->probe->mounted, "read-write at %s",
             mnt_fs_get_target(mount));
    return true;
}

static bool device_rests_on(dev_t device, struct node node)
{
    struct stack stack = {.count = 1, .extents = {all_of((struct node){0, device})}};

    descend(&stack);
    return contains(&stack, node);
}

/*
 * A filesystem outlives its entry in our table while another mount namespace has a copy of it, or
 * a file is still open after a lazy unmount. These kinds are listed in sysfs for as long as they
 * live. It does not say whether they write, so only a read-only device rules that out.
 */
static bool has_hidden_mount(struct node node)
{
    char path[PATH_MAX], text[PATH_MAX];
    glob_t found;
    bool hidden = false;

    if (glob("/sys/fs/{ext4,xfs,f2fs,btrfs/*/devices}/*", GLOB_BRACE, NULL, &found) == 0)
        for (size_t i = 0; !hidden && i < found.gl_pathc; i++) {
            snprintf(path, sizeof path, "/sys/class/block/%s/dev", basename(found.gl_pathv[i]));

            dev_t device = read_line(path, text, sizeof text) ? parse_device(text).inode : 0;

            hidden = device && device_rests_on(device, node) && !read_number(device, "ro") &&
                     topology_usage(device) == USAGE_NONE && access(found.gl_pathv[i], F_OK) == 0;
        }
    globfree(&found);
    return hidden;
}

int topology_mount(struct node node, struct disk_probe *probe)
{
    probe->mounted[0] = '\0';

    int result = visit_mounts(note_if_over, &(struct mount_search){node, probe});

    if (!result && !probe->mounted[0] && has_hidden_mount(node))
        snprintf(
            probe->mounted, sizeof probe->mounted,
            "in a container or a service, or since a lazy unmount, until what holds it there ends");
    return result;
}

struct usage_search {
    struct node node;
    enum usage usage;
};

static bool note_usage(struct libmnt_fs *mount, void *arg)
{
    struct usage_search *search = arg;

    if (rests_on(mount, search->node))
        search->usage = MAX(search->usage, is_writable(mount) ? USAGE_WRITTEN : USAGE_READ);
    return search->usage == USAGE_WRITTEN;
}

enum usage topology_usage(dev_t device)
{
    struct usage_search search = {{0, device}, USAGE_NONE};
    char text[PATH_MAX];
    glob_t found;

    attribute_path(device, "{.,[a-z]*[0-9]}/holders/*/ro", text);
    if (glob(text, GLOB_BRACE, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc; i++) {
            bool reads = read_line(found.gl_pathv[i], text, sizeof text) && text[0] == '1';

            search.usage = MAX(search.usage, reads ? USAGE_READ : USAGE_WRITTEN);
        }
    globfree(&found);
    return visit_mounts(note_usage, &search) ? USAGE_WRITTEN : search.usage;
}

struct source_search {
    uint64_t id;
    struct stack *stack;
};

static bool push_if_same(struct libmnt_fs *mount, void *arg)
{
    struct source_search *search = arg;

    if ((uint64_t)mnt_fs_get_id(mount) != search->id)
        return false;
    push_mount(search->stack, mount);
    return true;
}

/* A folder stands for a file that is yet to be made in it. */
void topology_stack(const char *path, struct stack *stack)
{
    struct statx status;

    stack->count = 0;
    if (statx(AT_FDCWD, path, 0, STATX_TYPE | STATX_INO | STATX_MNT_ID, &status) < 0)
        return;
    push(stack,
         S_ISDIR(status.stx_mode) ? somewhere_in(node_of(&status)) : all_of(node_of(&status)));
    if (!S_ISBLK(status.stx_mode) && !status.stx_dev_major && status.stx_mask & STATX_MNT_ID)
        visit_mounts(push_if_same, &(struct source_search){status.stx_mnt_id, stack});
    descend(stack);
}

/* Two things that are each only somewhere in a node are kept apart by what lies between: a
 * filesystem, or a volume manager. */
bool stacks_overlap(const struct stack *a, const struct stack *b)
{
    for (const struct extent *x = a->extents; x < a->extents + a->count; x++)
        for (const struct extent *y = b->extents; y < b->extents + b->count; y++)
            if (same_node(x->node, y->node) && (x->whole || y->whole) && x->start < y->end &&
                y->start < x->end)
                return true;
    return false;
}
