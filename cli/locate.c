#include "cli/locate.h"

#include "cli/attachment.h"
#include "cli/mapper.h"
#include "daemon/text/fields.h"

#include <limits.h>
#include <linux/magic.h>
#include <linux/major.h>
#include <stdio.h>
#include <strings.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

/* What a filesystem rests on. Extent 0 is the folder, and extent 1 its device. */
struct descent {
    struct stack stack;
    unsigned known;               /* the extents before this one have an offset */
    uint64_t offset[MAX_EXTENTS]; /* of the filesystem's device in each */
};

static bool is_same(struct node a, struct node b)
{
    return a.filesystem == b.filesystem && a.inode == b.inode;
}

static bool is_on_fuse(const char *path)
{
    struct statfs filesystem;

    return !statfs(path, &filesystem) && filesystem.f_type == FUSE_SUPER_MAGIC;
}

static uint64_t device_size(dev_t device)
{
    char text[64];

    snprintf(text, sizeof text, "/sys/dev/block/%u:%u/size", major(device), minor(device));

    FILE *file = fopen(text, "re");
    uint64_t sectors = file && fgets(text, sizeof text, file) ? strtoull(text, NULL, 10) : 0;

    if (file)
        fclose(file);
    return sectors * 512;
}

/* Btrfs has made-up devices between a folder and the real one. */
static void drop_made_up(struct stack *stack)
{
    unsigned kept = 0;

    for (unsigned i = 0; i < stack->count; i++)
        if (stack->extents[i].node.filesystem || major(stack->extents[i].node.inode))
            stack->extents[kept++] = stack->extents[i];
    stack->count = kept;
}

/*
 * The stack has the offsets of partitions and loop devices. Below any other device it says only
 * "somewhere", and starts again from 0. A file has no one offset in what is below it.
 */
static void descend(const struct location_query *query, struct descent *descent)
{
    const struct extent *extents = descent->stack.extents;
    uint64_t base = 0, step;

    topology_stack(query->folder, &descent->stack);
    if (!major(query->device))
        return;
    drop_made_up(&descent->stack);
    if (descent->stack.count < 2 || !is_same(extents[1].node, (struct node){0, query->device}))
        return;
    for (descent->known = 2; descent->known < descent->stack.count; descent->known++) {
        unsigned i = descent->known;

        if (extents[i - 1].node.filesystem)
            break;
        if (extents[i].end == UINT64_MAX) {
            if (!mapper_offset(extents[i - 1].node.inode, extents[i].node.inode, &step))
                break;
            base = descent->offset[i - 1] + step;
        }
        descent->offset[i] = base + extents[i].start;
    }
}

/* The two may meet only further down, as two loop devices on one image do. */
static bool meet(const struct descent *descent, const struct stack *member,
                 struct location *location)
{
    for (unsigned i = 1; i < descent->known; i++) {
        struct node node = descent->stack.extents[i].node;
        uint64_t start = descent->offset[i];

        for (const struct extent *x = member->extents; x < member->extents + member->count; x++)
            if (x->whole && is_same(x->node, node) && x->start < start + location->size &&
                start < x->end) {
                location->offset = (int64_t)(start - x->start);
                return true;
            }
    }
    return false;
}

static bool find_member(const struct location_query *query, const struct descent *descent,
                        struct location *location)
{
    struct stack member;

    for (unsigned c = 0; layout_of(query->spec->layout)->bare_data && c < query->spec->k; c++) {
        topology_stack(query->spec->path[c], &member);
        location->exact = meet(descent, &member, location);
        if (location->exact || (!*location->member && stacks_overlap(&descent->stack, &member)))
            snprintf(location->member, sizeof location->member, "data%u", c + 1);
        if (location->exact)
            break;
    }
    return *location->member;
}

/* An export of the array, or NULL. With no name, the only one of that size. */
static const json_t *find_export(const struct location_query *query, const char *name,
                                 uint64_t size)
{
    const json_t *members = json_object_get(query->status, "members"), *found = NULL;
    bool all_labelled = !layout_of(query->spec->layout)->bare_data;
    char own[MAX_NAME_BYTES + 32];

    for (unsigned c = 0; is_served(query->spec) && c < (all_labelled ? 1 : query->spec->k); c++) {
        const json_t *each = all_labelled ? query->status : json_array_get(members, c);
        uint64_t its_size = (uint64_t)integer_at(each, "size");

        snprintf(own, sizeof own, "%s%s%s", query->spec->name, all_labelled ? "" : "/",
                 all_labelled ? "" : text_at(each, "name"));
        if (name ? strcasecmp(name, own) != 0 : its_size / PAGE_BYTES != size / PAGE_BYTES)
            continue;
        if (found || size > its_size)
            return NULL;
        found = each;
    }
    return found;
}

static unsigned index_of(const struct stack *stack, struct node node)
{
    for (unsigned i = 1; i < stack->count; i++)
        if (is_same(stack->extents[i].node, node))
            return i;
    return 0;
}

/* Finds the first nbd device or FUSE file below the filesystem, and returns its index or 0. */
static unsigned find_attachment(const struct stack *stack, uint64_t *size)
{
    for (unsigned i = 1; i < stack->count; i++) {
        if (stack->extents[i].node.filesystem)
            continue;

        dev_t whole = topology_whole(stack->extents[i].node.inode);
        char path[PATH_MAX];
        struct stat file;

        if (major(whole) == NBD_MAJOR) {
            *size = device_size(whole);
            return index_of(stack, (struct node){0, whole});
        }
        if (topology_backing_file(whole, path) && is_on_fuse(path) && !stat(path, &file)) {
            *size = (uint64_t)file.st_size;
            return index_of(stack, (struct node){file.st_dev, file.st_ino});
        }
    }
    return 0;
}

static int find_volume(const struct location_query *query, const struct descent *descent,
                       struct location *location, struct error *error)
{
    uint64_t size = 0;
    unsigned at = is_served(query->spec) ? find_attachment(&descent->stack, &size) : 0;

    if (!at)
        return error_fail(error,
                          "%s is not on a data member or an export of %s; name a folder on a "
                          "filesystem that is, and not on a pool such as mergerfs",
                          query->folder, query->spec->name);

    char *attached = attached_export(descent->stack.extents[at].node);
    const char *name = attached ?: query->export;
    const json_t *export = name || query->only_served ? find_export(query, name, size) : NULL;

    if (export)
        snprintf(location->member, sizeof location->member, "%s",
                 export == query->status ? query->spec->name : text_at(export, "name"));
    else if (name)
        error_fail(error,
                   "%s is taken to be on the export %s, but %s has none of that name and size",
                   query->folder, name, query->spec->name);
    else
        error_fail(error, "cannot tell which export %s is on; name it with --export",
                   query->folder);
    location->exact = at < descent->known;
    location->offset = (int64_t)descent->offset[at];
    location->through_export = true;
    location->by_size = !name;
    free(attached);
    return export ? 0 : -1;
}

int locate_filesystem(const struct location_query *query, struct location *location,
                      struct error *error)
{
    struct descent *descent = NEW(struct descent, 1);

    *location = (struct location){.size = device_size(query->device)};
    descend(query, descent);

    int result =
        find_member(query, descent, location) ? 0 : find_volume(query, descent, location, error);

    location->exact &= location->size > 0;
    free(descent);
    return result;
}
