#include "daemon/identity.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_LINKS 40

/* A link to an absent file names that file, which `create` or `rebuild` would make. */
static void follow_dangling_links(char path[static PATH_MAX])
{
    char link[PATH_MAX];
    ssize_t length;

    for (int i = 0; i < MAX_LINKS && (length = readlink(path, link, sizeof link)) > 0; i++) {
        char *start = *link == '/' ? path : strrchr(path, '/') + 1;

        snprintf(start, (size_t)(path + PATH_MAX - start), "%.*s", (int)length, link);
    }
}

/* Leaves in `path` what it found: the file or device, or else its folder. */
static struct identity find(const char *given, char path[static PATH_MAX])
{
    struct identity identity = {0};
    struct stat status;

    snprintf(path, PATH_MAX, "%s%s", *given == '/' ? "" : "./", given);
    if (stat(path, &status)) {
        follow_dangling_links(path);

        char *name = strrchr(path, '/') + 1;

        snprintf(identity.free_name, sizeof identity.free_name, "%.*s", NAME_MAX, name);
        *name = '\0';
        if (stat(path, &status))
            return identity;
    }
    identity.known = true;
    identity.type = identity.free_name[0] ? 0 : status.st_mode & S_IFMT;
    identity.filesystem = S_ISBLK(status.st_mode) ? 0 : status.st_dev;
    identity.inode = S_ISBLK(status.st_mode) ? status.st_rdev : status.st_ino;
    return identity;
}

struct identity identity_of(const char *given)
{
    char path[PATH_MAX];

    return find(given, path);
}

struct identity identity_with_stack(const char *given, struct stack *stack)
{
    char path[PATH_MAX];
    struct identity identity = find(given, path);

    topology_stack(path, stack);
    return identity;
}

bool identity_same(const struct identity *a, const struct identity *b)
{
    return a->known && b->known && a->filesystem == b->filesystem && a->inode == b->inode &&
           !strcmp(a->free_name, b->free_name);
}
