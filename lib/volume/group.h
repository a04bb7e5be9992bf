/* The part of a client's request that lies in one group of rows. Calls wait, on the main thread or
 * on a shard, and return 0 or -errno. A read can also return -EAGAIN, as stripe/stripe.h says. */
#pragma once

#include "volume/update.h"
#include "volume/volume.h"

struct client_request {
    struct volume *volume;
    struct fragment fragment; /* all of it */
    bool streams;             /* the client is likely to have sent the bytes that follow */
    const unsigned *writes;   /* how many that client has in progress */
};

int read_group(const struct client_request *request, uint64_t group);
int write_group(const struct client_request *request, uint64_t group);
