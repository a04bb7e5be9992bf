#include "runtime/folder.h"

#include "runtime/util.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sys/stat.h>
#include <unistd.h>

static int make_durably(const char *path)
{
    if (!access(path, F_OK))
        return 0;
    if (mkdir(path, 0700) && errno != EEXIST)
        return -errno;

    char *copy = must(strdup(path));
    int parent = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int result = parent < 0 || fsync(parent) ? -errno : 0;

    if (parent >= 0)
        close(parent);
    free(copy);
    return result;
}

int folder_make(const char *path)
{
    char *copy = must(strdup(path));
    int result = 0;

    for (char *slash = copy; !result && (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        result = make_durably(copy);
    }
    free(copy);
    return result ? result : make_durably(path);
}

/* A folder of another user's could show them the members' bytes, or offer false ones. */
int folder_open(const char *path, DIR **folder)
{
    struct stat status;
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    if (fd < 0)
        return -errno;
    if (fstat(fd, &status) || status.st_uid != geteuid()) {
        close(fd);
        return -EPERM;
    }
    *folder = must(fdopendir(fd));
    return 0;
}
