/* Tells systemd how the daemon is, if it listens. Loop thread only. */
#pragma once

#include "daemon/service.h"
#include "runtime/loop.h"

/* Owned by the daemon's main fiber. */
struct notifier {
    struct service *service;
    bool running, ending;
    struct waiters waiters;
};

/* Says READY once the arrays have started, and from then on STATUS and WATCHDOG. Those come from a
 * fiber, so a loop that is stuck misses the watchdog. */
void notify_start(struct notifier *notifier, struct service *service);
void notify_stopping(void);
/* Waits for the fiber to end. */
void notify_end(struct notifier *notifier);
