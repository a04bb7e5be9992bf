/* Serves the control socket: a fiber, one request and one reply for each client. Loop thread only.
 */
#pragma once

#include "daemon/service.h"
#include "runtime/loop.h"

/* Owned by the daemon's main fiber, and outlives the service's fibers. */
struct control {
    struct service *service;
    int listener;
    bool read_only;               /* its clients may only ask how things are */
    TAILQ_HEAD(, client) clients; /* oldest first */
    unsigned client_count;
    bool closed;
    struct waiters acceptor;
};

void control_start(struct control *control, struct service *service, int listener, bool read_only);
/* Accepts no more, and sends away the clients that have not asked yet. The others get replies. */
void control_close(struct control *control);
