#include "device/read_only_flag.h"

#include "device/sharing.h"
#include "device/topology.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>
#include <unistd.h>

bool flag_is_set(int fd)
{
    int value = 0;

    return ioctl(fd, BLKROGET, &value) == 0 && value;
}

static int change(int fd, int value)
{
    return ioctl(fd, BLKROSET, &value) < 0 ? -errno : 0;
}

int flag_set_claimed(int fd)
{
    return flag_is_set(fd) ? 0 : change(fd, 1);
}

int flag_clear(int fd)
{
    if (!flag_is_set(fd))
        return 0;
    return change(fd, 0) ?: flag_is_set(fd) ? -EROFS : 0;
}

static int reopen(int fd, int flags)
{
    char path[32];

    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC | flags);
}

/* Whether something that is neither a read-only mount nor a read-only mapping has claimed it. A
 * partition that cannot be asked counts as such. */
static bool has_unknown_claim(const char *name)
{
    char path[PATH_MAX];
    struct stat status;

    snprintf(path, sizeof path, "/dev/%s", name);

    int fd = open(path, O_RDONLY | O_EXCL | O_NONBLOCK | O_CLOEXEC);

    if (fd >= 0)
        close(fd);
    return fd < 0 && (stat(path, &status) < 0 || topology_usage(status.st_rdev) != USAGE_READ);
}

static bool has_claimed_partition(dev_t device)
{
    char pattern[64];
    glob_t found;
    bool claimed = false;

    snprintf(pattern, sizeof pattern, "/sys/dev/block/%u:%u/*/partition", major(device),
             minor(device));
    if (glob(pattern, 0, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc; i++)
            claimed |= has_unknown_claim(basename(dirname(found.gl_pathv[i])));
    globfree(&found);
    return claimed;
}

/* A mount or a mapping claims its device. So while our own claim lasts none can begin, and a claim
 * that no read-only one explains is a writer's, perhaps in another mount namespace. A loop device
 * on top claims nothing. */
static bool has_writer(dev_t device, bool claimed)
{
    enum usage usage = topology_usage(device);

    return usage == USAGE_WRITTEN ||
           (!claimed && (usage == USAGE_NONE || has_claimed_partition(device)));
}

int flag_set(int fd)
{
    struct stat status;

    if (flag_is_set(fd))
        return 0;
    if (fstat(fd, &status) < 0)
        return -errno;

    int own = reopen(fd, O_EXCL);
    bool claimed = own >= 0;

    if (!claimed && (own = reopen(fd, 0)) < 0)
        return -errno;

    bool busy = sharing_lock_part(own) == -EBUSY || has_writer(status.st_rdev, claimed);
    int result = busy ? -EBUSY : change(own, 1);

    /* A read-only mount may have been remounted in between. */
    if (!result && !claimed && topology_usage(status.st_rdev) == USAGE_WRITTEN)
        result = change(own, 0) ?: -EBUSY;
    close(own);
    return result;
}
