/* Connections to an export of the daemon's, made with libnbd and fit to hand to the kernel. */
#pragma once

#include "systemd/client/kernel.h"

/* What the handshake says of an export. */
struct identity {
    char description[256]; /* "gpuraid UUID EXPORT"; empty until the first connection */
    uint64_t bytes;        /* as the last connection found it */
    uint64_t flags;
    char mount[17];  /* names the start of the volume that the last connection found */
    bool superseded; /* others may have changed the volume since, so no later try can succeed */
};

struct dial {
    const char *path, *export;
    unsigned count;   /* of connections, up to MAX_SOCKETS */
    int64_t deadline; /* by monotonic_now() */
    int interrupt;    /* the wait ends when this is readable */
};

/* Makes all of the connections, or none. The first one ever fills in `identity`, and every later
 * one must lead to the same export of the same array, which nobody else has had since. Blocks. */
int dial_export(const struct dial *dial, struct identity *identity, struct sockets *sockets,
                struct error *error);
void sockets_close(struct sockets *sockets);
