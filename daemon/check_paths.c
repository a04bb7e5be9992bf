#include "daemon/check_paths.h"

#include "daemon/identity.h"
#include "daemon/ini.h"
#include "runtime/aside.h"
#include "runtime/loop.h"

#include <errno.h>
#include <inttypes.h>
#include <strings.h>

/* Enough that a few hung members cost one timeout, and few enough to spare the threads. */
#define LOOKERS 16

/* Owned by its thread, for good if that does not answer in time. */
struct lookup {
    char path[MAX_PATH_BYTES + 1];
    struct identity identity;
    struct stack stack;
    uint64_t sector;
};

struct target {
    char array[MAX_NAME_BYTES + 1];
    struct listed_path listed; /* its path is that of `found` */
    struct lookup found;
};

struct scan {
    struct io *io;
    char *file;
    struct target *targets;
    unsigned count, next;
};

static void look_up(void *arg)
{
    struct lookup *lookup = arg;

    lookup->identity = identity_with_stack(lookup->path, &lookup->stack);
    if (S_ISBLK(lookup->identity.type))
        lookup->sector = topology_sector(lookup->identity.inode);
}

static void find_targets(void *arg, unsigned index)
{
    struct scan *scan = arg;

    (void)index;
    while (scan->next < scan->count) {
        struct target *target = &scan->targets[scan->next++];
        struct lookup *lookup = NEW(struct lookup, 1);

        *lookup = target->found;
        if (run_aside(scan->io->loop, look_up, lookup, scan->io->timeout) != -ETIMEDOUT) {
            target->found = *lookup;
            free(lookup);
        }
    }
}

static struct scan scan_take(const struct config *config, struct io *io)
{
    struct scan scan = {.io = io, .file = must(strdup(config->file))};
    struct listed_path paths[MAX_LISTED_PATHS];
    unsigned total = 0;

    for (unsigned i = 0; i < config->array_count; i++)
        total += config_paths(&config->arrays[i], paths);
    scan.targets = NEW(struct target, MAX(total, 1));
    for (unsigned i = 0; i < config->array_count; i++)
        for (unsigned j = 0, count = config_paths(&config->arrays[i], paths); j < count; j++) {
            struct target *target = &scan.targets[scan.count++];

            memcpy(target->array, config->arrays[i].spec.name, sizeof target->array);
            snprintf(target->found.path, sizeof target->found.path, "%s", paths[j].path);
            target->listed = paths[j];
            target->listed.path = target->found.path;
        }
    parallel(io->loop, MIN(scan.count, LOOKERS), find_targets, &scan);
    return scan;
}

static void scan_free(struct scan *scan)
{
    free(scan->targets);
    free(scan->file);
}

/* How two paths collide, or NULL. */
static const char *collision(const struct lookup *a, const struct lookup *b)
{
    if (!strcmp(a->path, b->path) || identity_same(&a->identity, &b->identity))
        return "is the same file or device as";
    return stacks_overlap(&a->stack, &b->stack) ? "overlaps" : NULL;
}

bool paths_overlap(struct io *io, const char *a, const char *b)
{
    struct scan scan = {.io = io, .targets = NEW(struct target, 2), .count = 2};

    snprintf(scan.targets[0].found.path, sizeof scan.targets->found.path, "%s", a);
    snprintf(scan.targets[1].found.path, sizeof scan.targets->found.path, "%s", b);
    find_targets(&scan, 0);

    bool overlap = collision(&scan.targets[0].found, &scan.targets[1].found);

    scan_free(&scan);
    return overlap;
}

static int refuse_collisions(const struct scan *scan, const char *array, struct error *error)
{
    for (const struct target *b = scan->targets; b < scan->targets + scan->count; b++)
        for (const struct target *a = scan->targets; a < b; a++) {
            bool matters = !array || !strcasecmp(a->array, array) || !strcasecmp(b->array, array);
            const char *how = matters ? collision(&a->found, &b->found) : NULL;

            if (how)
                return error_at(error, scan->file, b->listed.line,
                                "%s (%s) %s %s of [array %s] (%s, line %u); each needs its own "
                                "disk, partition or file",
                                b->listed.key, b->listed.path, how, a->listed.key, a->array,
                                a->listed.path, a->listed.line);
        }
    return 0;
}

static int refuse_unfit(const char *file, const struct target *target, struct error *error)
{
    const struct listed_path *listed = &target->listed;
    mode_t type = target->found.identity.type;

    if (type && !S_ISREG(type) && !S_ISBLK(type))
        return error_at(error, file, listed->line, "%s (%s) is a %s; give a file or a block device",
                        listed->key, listed->path,
                        S_ISDIR(type)   ? "folder"
                        : S_ISCHR(type) ? "character device"
                                        : "pipe or a socket");
    if (target->found.sector > PAGE_BYTES)
        return error_at(error, file, listed->line,
                        "%s (%s) has sectors of %" PRIu64
                        " bytes; format it with sectors of 4096 or fewer, or use another disk",
                        listed->key, listed->path, target->found.sector);
    return 0;
}

int check_paths_of(const struct config *config, const char *array, struct io *io,
                   struct error *error)
{
    struct scan scan = scan_take(config, io);
    int result = refuse_collisions(&scan, array, error);

    scan_free(&scan);
    return result;
}

int check_paths(const struct config *config, struct io *io, struct error *error)
{
    return check_paths_of(config, NULL, io, error);
}

int check_members(const struct config *config, struct io *io, struct error *error)
{
    struct scan scan = scan_take(config, io);
    int result = refuse_collisions(&scan, NULL, error);

    for (unsigned i = 0; !result && i < scan.count; i++)
        result = refuse_unfit(scan.file, &scan.targets[i], error);
    scan_free(&scan);
    return result;
}
