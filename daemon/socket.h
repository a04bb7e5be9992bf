/* The sockets' places in the filesystem, and the control socket's framing. These block. */
#pragma once

#include "runtime/error.h"
#include "runtime/loop.h"

#include <jansson.h>

/* After the control socket's path, it names the one that only answers questions. */
#define READ_ONLY_SUFFIX ".ro"
/* After a socket's path, it names the listener's lock file. */
#define LOCK_SUFFIX ".lock"

/* Owned by the daemon's main thread. */
struct listener {
    const char *key; /* of its setting */
    char *path;
    int fd;      /* non-blocking */
    int lock;    /* on PATH.lock, so that two daemons cannot both replace a stale socket */
    bool passed; /* systemd made it, and will remove it */
};

/* The non-blocking socket that systemd listens on at `path` and has passed to us, or -1. */
int socket_passed(const char *path);
/* Makes those that it passed at none of `paths` refuse their clients, who would wait for ever. */
void socket_refuse_others(const char *const *paths, unsigned count);

/* Takes the passed socket at `path`, or else listens there, with mode 0660. Replaces a socket that
 * nobody listens on, and nothing else. */
int listener_open(struct listener *listener, const char *key, const char *path,
                  struct error *error);
void listener_close(struct listener *listener);
/* Waits for a client of the listener `fd`, and gives its blocking descriptor; or -1, as after a
 * wake of `interrupt`. Loop thread only. */
int listener_accept(struct loop *loop, int fd, struct waiters *interrupt);

/* A connected descriptor, or -errno. */
int socket_connect(const char *path);

/* A request or a reply as it is sent: one line, with its newline. The caller frees it. */
char *socket_line(const json_t *message);
