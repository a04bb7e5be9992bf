/* One connection to an NBD server, for remote.c. One thread at a time. */
#pragma once

#include "device/driver.h"

#include <libnbd.h>

struct link {
    struct nbd_handle *nbd;    /* NULL while there is no connection */
    uint64_t size, most_bytes; /* of the export, and of one command */
    bool read_only;
};

/* Blocks until the export is ready, or `given_up()` after `bell` has rung. Returns 0, or -errno
 * with the words for it in `cause`. */
int link_connect(struct link *link, const char *uri, int bell, bool (*given_up)(void *arg),
                 void *arg, char *cause, size_t cause_bytes);
/* Waits for the socket or `bell`, for at most so many milliseconds, or -1. Returns the socket's
 * poll() events, for link_serve(). */
short link_await(const struct link *link, int bell, int timeout);
void link_serve(const struct link *link, short events);
bool link_is_broken(const struct link *link);
/* The kernel gives up on bytes that it could not deliver for so long, and on a silent server. */
void link_set_patience(const struct link *link, int64_t patience);
/* Ends the commands in flight, and discards whatever has not been sent. */
void link_close(struct link *link);

void link_describe(const struct link *link, const char *uri, struct disk_info *info);
