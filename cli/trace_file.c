#include "cli/trace_file.h"

#include "daemon/identity.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A slip of the hand could name a member. */
static bool may_overwrite(int fd)
{
    static const char opening[] = "{\"traceEvents\":";
    char found[sizeof opening] = "";
    struct stat status;

    if (fstat(fd, &status) || !S_ISREG(status.st_mode))
        return false;
    return !status.st_size ||
           (pread(fd, found, sizeof found - 1, 0) > 0 && !strcmp(found, opening));
}

int trace_file_write(const char *path, const json_t *trace, struct error *error)
{
    struct stat status;
    bool other_kind = !stat(path, &status) && !S_ISREG(status.st_mode);
    int fd = other_kind ? -1 : open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    int result = 0;

    if (other_kind || (fd >= 0 && !may_overwrite(fd)))
        result =
            error_fail(error, "--trace: %s exists and is not a trace; name another file", path);
    else if (fd < 0 || (trace && (ftruncate(fd, 0) || json_dumpfd(trace, fd, JSON_COMPACT))))
        result = error_fail(error, "--trace: cannot write %s: %s", path, strerror(errno));
    if (fd >= 0)
        close(fd);
    return result;
}

static bool is_listed(const char *path, const struct config *config)
{
    struct listed_path paths[MAX_LISTED_PATHS];
    struct identity ours = identity_of(path);

    for (unsigned a = 0; a < config->array_count; a++)
        for (unsigned n = config_paths(&config->arrays[a], paths); n--;) {
            struct identity theirs = identity_of(paths[n].path);

            if (identity_same(&ours, &theirs))
                return true;
        }
    return false;
}

int trace_file_check(const char *path, const struct config *config, struct error *error)
{
    if (is_listed(path, config))
        return error_fail(error, "--trace: %s belongs to an array; name another file", path);

    int made = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    int result = 0;

    if (made < 0 && (errno != EEXIST || access(path, F_OK)))
        result = error_fail(error, "--trace: cannot write %s: %s", path, strerror(errno));
    else
        result = trace_file_write(path, NULL, error);
    if (made >= 0) {
        close(made);
        unlink(path);
    }
    return result;
}
