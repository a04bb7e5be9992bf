#include "daemon/socket.h"

#include "base/util.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdbool.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

static struct sockaddr_un address_of(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    return address;
}

int socket_connect(const char *path)
{
    struct sockaddr_un address = address_of(path);
    struct timeval patience = {.tv_sec = 30}; /* for a full backlog, or a peer that does not read */
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -errno;
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    if (!connect(fd, (struct sockaddr *)&address, sizeof address))
        return fd;

    int result = -errno;

    close(fd);
    return result;
}

static int take_lock(struct listener *listener, struct error *error)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s", listener->path);
    mkdir(dirname(path), 0755); /* if this matters and fails, so does the open */
    snprintf(path, sizeof path, "%s.lock", listener->path);
    listener->lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (listener->lock < 0)
        return error_fail(error, "socket: cannot make %s: %s", path, strerror(errno));
    if (flock(listener->lock, LOCK_EX | LOCK_NB))
        return error_fail(error, "another daemon already serves %s; stop it, or set another socket",
                          listener->path);
    return 0;
}

static int remove_stale(const char *path, struct error *error)
{
    struct stat status;

    if (lstat(path, &status))
        return 0;
    if (!S_ISSOCK(status.st_mode))
        return error_fail(error, "socket: %s exists and is not a socket; set another path", path);

    int peer = socket_connect(path);

    if (peer >= 0)
        close(peer);
    if (peer != -ECONNREFUSED)
        return error_fail(error, "socket: another program uses %s; set another path", path);
    unlink(path);
    return 0;
}

static int bind_and_listen(struct listener *listener, struct error *error)
{
    struct sockaddr_un address = address_of(listener->path);
    mode_t mask = umask(0117);

    listener->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    bool failed = listener->fd < 0 ||
                  bind(listener->fd, (struct sockaddr *)&address, sizeof address) ||
                  listen(listener->fd, SOMAXCONN);

    umask(mask);
    return failed ? error_fail(error, "cannot listen on %s: %s", listener->path, strerror(errno))
                  : 0;
}

static void release(struct listener *listener)
{
    if (listener->fd >= 0)
        close(listener->fd);
    if (listener->lock >= 0)
        close(listener->lock);
    free(listener->path);
}

int listener_open(struct listener *listener, const char *path, struct error *error)
{
    *listener = (struct listener){.path = must(strdup(path)), .fd = -1, .lock = -1};
    if (take_lock(listener, error) || remove_stale(path, error) ||
        bind_and_listen(listener, error)) {
        release(listener);
        return -1;
    }
    return 0;
}

void listener_close(struct listener *listener)
{
    unlink(listener->path);
    release(listener);
}

char *socket_line(const json_t *message)
{
    char *text = must(json_dumps(message, JSON_REAL_PRECISION(12)));
    size_t length = strlen(text);

    text = must(realloc(text, length + 2));
    memcpy(text + length, "\n", 2);
    return text;
}
