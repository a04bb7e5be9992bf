/* The control socket's place in the filesystem, and its framing. These block. */
#pragma once

#include "base/error.h"

#include <jansson.h>

/* Owned by the daemon's main thread. */
struct listener {
    char *path;
    int fd;   /* non-blocking */
    int lock; /* on PATH.lock, which stays, so that two daemons cannot both replace a stale socket
               */
};

/* Listens at `path`, with mode 0660. Replaces a socket that nobody listens on, and nothing else.
 * Call it before starting threads, since it sets the umask for a moment. */
int listener_open(struct listener *listener, const char *path, struct error *error);
void listener_close(struct listener *listener);

/* A connected descriptor, or -errno. */
int socket_connect(const char *path);

/* A request or a reply as it is sent: one line, with its newline. The caller frees it. */
char *socket_line(const json_t *message);
