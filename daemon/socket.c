#include "daemon/socket.h"

#include "runtime/log.h"
#include "runtime/util.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#define LOCK_TRIES 50
#define LOCK_PAUSE_MICROSECONDS 20000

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

/* Compares files, since /var/run/x is /run/x. */
static bool listens_at(int fd, const char *path)
{
    union {
        struct sockaddr_un address;
        char terminated[sizeof(struct sockaddr_un) + 1];
    } bound = {.terminated = ""};
    socklen_t length = sizeof bound.address;
    struct stat ours, wanted;

    return sd_is_socket_unix(fd, SOCK_STREAM, true, NULL, 0) > 0 &&
           !getsockname(fd, (struct sockaddr *)&bound.address, &length) &&
           !stat(bound.address.sun_path, &ours) && !stat(path, &wanted) &&
           ours.st_dev == wanted.st_dev && ours.st_ino == wanted.st_ino;
}

int socket_passed(const char *path)
{
    for (int fd = SD_LISTEN_FDS_START, end = fd + sd_listen_fds(false); fd < end; fd++)
        if (listens_at(fd, path) && !fcntl(fd, F_SETFL, O_NONBLOCK))
            return fd;
    return -1;
}

void socket_refuse_others(const char *const *paths, unsigned count)
{
    for (int fd = SD_LISTEN_FDS_START, end = fd + sd_listen_fds(false); fd < end; fd++) {
        bool wanted = false;

        for (unsigned i = 0; i < count; i++)
            wanted |= listens_at(fd, paths[i]);
        if (wanted)
            continue;
        log_line(LOG_WARNING, "a socket from systemd is at none of the configured paths, and is "
                              "not served; make ListenStream= agree with `socket` and `nbd`");
        shutdown(fd, SHUT_RDWR);
    }
}

static int take_lock(struct listener *listener, struct error *error)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s", listener->path);
    mkdir(dirname(path), 0755); /* if this matters and fails, so does the open */
    snprintf(path, sizeof path, "%s" LOCK_SUFFIX, listener->path);
    listener->lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (listener->lock < 0)
        return error_fail(error, "%s: cannot make %s: %s", listener->key, path, strerror(errno));
    /* A daemon that has been killed holds the lock until its requests to the disks have ended. */
    for (unsigned tries = 1; flock(listener->lock, LOCK_EX | LOCK_NB); tries++) {
        if (tries == LOCK_TRIES)
            return error_fail(error, "another daemon already serves %s; stop it, or set another %s",
                              listener->path, listener->key);
        usleep(LOCK_PAUSE_MICROSECONDS);
    }
    return 0;
}

static int remove_stale(const char *key, const char *path, struct error *error)
{
    struct stat status;

    if (lstat(path, &status))
        return 0;
    if (!S_ISSOCK(status.st_mode))
        return error_fail(error, "%s: %s exists and is not a socket; set another path", key, path);

    int peer = socket_connect(path);

    if (peer >= 0)
        close(peer);
    if (peer != -ECONNREFUSED)
        return error_fail(error, "%s: another program uses %s; set another path", key, path);
    unlink(path);
    return 0;
}

/* Nobody can connect before listen(), so the mode is right in time. */
static int bind_and_listen(struct listener *listener, struct error *error)
{
    struct sockaddr_un address = address_of(listener->path);

    listener->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    bool failed = listener->fd < 0 ||
                  bind(listener->fd, (struct sockaddr *)&address, sizeof address) ||
                  chmod(listener->path, 0660) || listen(listener->fd, SOMAXCONN);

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

int listener_open(struct listener *listener, const char *key, const char *path, struct error *error)
{
    *listener = (struct listener){.key = key, .path = must(strdup(path)), .lock = -1};
    listener->fd = socket_passed(path);
    listener->passed = listener->fd >= 0;
    if (take_lock(listener, error) || (!listener->passed && (remove_stale(key, path, error) ||
                                                             bind_and_listen(listener, error)))) {
        release(listener);
        return -1;
    }
    return 0;
}

void listener_close(struct listener *listener)
{
    if (!listener->passed)
        unlink(listener->path);
    release(listener);
}

int listener_accept(struct loop *loop, int fd, struct waiters *interrupt)
{
    loop_wait_fd(loop, fd, POLLIN, interrupt, NEVER);

    int client = accept4(fd, NULL, NULL, SOCK_CLOEXEC);

    if (client < 0 && errno != EAGAIN && errno != ECONNABORTED) {
        log_line(LOG_WARNING, "cannot accept a client: %s", strerror(errno));
        loop_wait(loop, interrupt, loop_now(loop) + SECOND);
    }
    return client;
}

char *socket_line(const json_t *message)
{
    char *text = must(json_dumps(message, JSON_REAL_PRECISION(12)));
    size_t length = strlen(text);

    text = must(realloc(text, length + 2));
    memcpy(text + length, "\n", 2);
    return text;
}
