#include "io/topology.h"

#include "base/util.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <sys/sysmacros.h>
#include <xxhash.h>

#define MAX_NODES 256

/* A node, then what it rests on, then what those rest on. */
struct stack {
    unsigned count;
    struct node nodes[MAX_NODES];
};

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

/* From "major:minor". */
static struct node parse_device(const char *text)
{
    char *colon;
    unsigned long high = strtoul(text, &colon, 10);

    return (struct node){0, *colon == ':' ? makedev(high, strtoul(colon + 1, NULL, 10)) : 0};
}

static dev_t whole_device(dev_t device)
{
    char text[PATH_MAX];

    if (read_attribute(device, "partition", text) && read_attribute(device, "../dev", text))
        return parse_device(text).inode;
    return device;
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

static bool contains(const struct stack *stack, struct node node)
{
    for (unsigned i = 0; i < stack->count; i++)
        if (stack->nodes[i].filesystem == node.filesystem && stack->nodes[i].inode == node.inode)
            return true;
    return false;
}

static void push(struct stack *stack, struct node node)
{
    if (stack->count < MAX_NODES && !contains(stack, node))
        stack->nodes[stack->count++] = node;
}

/* A device rests on its whole disk, on its backing file, or on what md or dm made it from. */
static void push_supports(struct stack *stack, dev_t device)
{
    char text[PATH_MAX];
    struct node backing;
    glob_t found;

    push(stack, (struct node){0, whole_device(device)});
    if (read_attribute(device, "loop/backing_file", text) && find_node(text, &backing))
        push(stack, backing);
    attribute_path(device, "slaves/*/dev", text);
    if (glob(text, 0, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc; i++)
            if (read_line(found.gl_pathv[i], text, sizeof text))
                push(stack, parse_device(text));
    globfree(&found);
}

static void descend(struct stack *stack)
{
    for (unsigned i = 0; i < stack->count; i++) {
        struct node node = stack->nodes[i];

        if (node.filesystem)
            push(stack, (struct node){0, node.filesystem});
        else if (major(node.inode))
            push_supports(stack, node.inode);
    }
}

uint64_t topology_drive(struct node node)
{
    struct stack stack = {.count = 1, .nodes = {node}};

    descend(&stack);
    return stack.nodes[stack.count - 1].inode;
}

uint64_t topology_serial(dev_t device)
{
    static const char *const names[] = {"wwid", "device/wwid", "serial", "device/serial",
                                        "dm/uuid"};
    char text[PATH_MAX];
    uint64_t start = read_attribute(device, "start", text) ? strtoull(text, NULL, 10) : 0;
    dev_t whole = whole_device(device);

    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (read_attribute(whole, names[i], text))
            return XXH3_64bits_withSeed(text, strlen(text), start);
    return 0;
}

/* The kernel writes a space, tab, newline or backslash in a path as \ooo. */
static char *unescape(char *text)
{
    char *out = text;

    for (const char *in = text; *in; in++) {
        if (*in == '\\' && strspn(in + 1, "01234567") >= 3) {
            *out++ = (char)((in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0'));
            in += 3;
        } else {
            *out++ = *in;
        }
    }
    *out = '\0';
    return text;
}

static char *take_field(char **rest, unsigned skip)
{
    while (skip--)
        strsep(rest, " ");
    return strsep(rest, " ");
}

/*
 * A line of mountinfo is "id parent device root point options tags - type source options". The last
 * options are the filesystem's own, which a read-only bind mount does not hide.
 */
static const char *mount_point_over(char *line, struct node node)
{
    char *tail = strstr(line, " - ");
    const char *device = take_field(&line, 2);
    char *point = take_field(&line, 1), *source = take_field(&tail, 3);
    struct stack stack = {0};
    struct node named;

    if (!point || !tail || strncmp(tail, "rw", 2) != 0)
        return NULL;
    push(&stack, parse_device(device));
    /* Btrfs and FUSE give a made-up device number, and name the real thing as their source. */
    if (!major(stack.nodes[0].inode) && source[0] == '/' && find_node(unescape(source), &named))
        push(&stack, named);
    descend(&stack);
    return contains(&stack, node) ? unescape(point) : NULL;
}

int topology_mount(struct node node, struct disk_probe *probe)
{
    FILE *mounts = fopen("/proc/self/mountinfo", "re");
    const char *point = NULL;
    char *line = NULL;
    size_t size = 0;

    if (!mounts)
        return -errno;
    while (!point && getline(&line, &size, mounts) > 0)
        point = mount_point_over(line, node);
    snprintf(probe->mounted_at, sizeof probe->mounted_at, "%s", point ? point : "");
    free(line);
    fclose(mounts);
    return 0;
}
