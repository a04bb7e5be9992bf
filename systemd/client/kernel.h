/* The kernel's NBD client, by generic netlink. These block, and need CAP_SYS_ADMIN. */
#pragma once

#include "runtime/error.h"

#include <stdbool.h>
#include <stdint.h>

#define MAX_SOCKETS 16

/* Connections to one export that are past their handshake. */
struct sockets {
    int fd[MAX_SOCKETS];
    unsigned count;
};

struct device_terms {
    uint64_t bytes, sector_bytes;
    uint64_t flags;           /* the server's, as in its handshake */
    uint64_t request_seconds; /* until it drops a connection that has not answered; 0 for never */
    uint64_t dead_seconds;    /* until a request that finds no connection fails */
    const char *backend;      /* the kernel takes new sockets only under the same one */
};

struct kernel {
    struct nl_sock *commands, *events;
    int family;
};

int kernel_open(struct kernel *kernel, struct error *error);
void kernel_close(struct kernel *kernel);

/* Returns the N of /dev/nbdN. The kernel picks a device that nobody has open, so never one that a
 * dead filesystem still holds. It takes its own references to the sockets. */
int kernel_connect(struct kernel *kernel, const struct device_terms *terms,
                   const struct sockets *sockets, struct error *error);
/* Each socket replaces one that the kernel knows to be dead. It silently drops the rest. */
int kernel_reconnect(struct kernel *kernel, unsigned index, const char *backend,
                     const struct sockets *sockets, struct error *error);
/* Newer kernels wait here for the requests in flight, so the device must have its connections. */
int kernel_resize(struct kernel *kernel, unsigned index, const char *backend, uint64_t bytes,
                  struct error *error);
/* Fails every request, also those that wait for a connection. */
int kernel_disconnect(struct kernel *kernel, unsigned index, struct error *error);

/* Readable when the kernel has found a socket of any device dead. */
int kernel_event_fd(const struct kernel *kernel);
/* Takes the events that have come, and says if one may be about this device. Does not block. */
bool kernel_lost_socket(struct kernel *kernel, unsigned index);
