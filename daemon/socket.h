/* The sockets' places in the filesystem, and the control socket's framing. These block. */
#pragma once

#include "base/error.h"
#include "base/loop.h"

#include <jansson.h>

/* Owned by the daemon's main thread. */
struct listener {
    const char *key; /* of its setting */
    char *path;
    int fd;   /* non-blocking */
    int lock; /* on PATH.lock, which stays, so that two daemons cannot both replace a stale socket
               */
};

/* Listens at `path`, with mode 0660. Replaces a socket that nobody listens on, and nothing else. */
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
