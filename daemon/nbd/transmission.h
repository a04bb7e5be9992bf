/* A connection after its handshake: a fiber for each request, on one export. Loop thread only. */
#pragma once

#include "daemon/nbd/handshake.h"
#include "daemon/nbd/stream.h"

/* While an array is being restarted on purpose, a request that fails waits, and is retried. */
struct hold {
    unsigned count;
    struct waiters lifted;
};

/* Owned by the connection's fiber. */
struct transmission {
    struct loop *loop;
    struct stream stream;
    int hangups;      /* an epoll instance, which all of a server's connections share */
    int64_t patience; /* with a client that has a payload to send, or a reply to take */
    struct offer offer;
    struct terms terms;
    struct export *export;
    struct hold *hold; /* its array's */
    /* If set, it is called before each write, trim or zeroing begins, and may cut this off. */
    void (*before_write)(struct transmission *transmission);
    bool cut; /* no request of it begins any more */

    /* Private. */
    struct channel *channel;
    struct waiters news;
    int64_t next_check;
    int64_t ending; /* since when, or 0 */
};

/* Waits until the client has left, or was cut off, and nothing of it is in flight. */
void transmission_run(struct transmission *transmission);
/* Takes no new requests, and gives the client a moment to collect its replies. Does not wait. */
void transmission_end(struct transmission *transmission);
/* Hangs up. Its writes land ahead of any request that begins later, or not at all. Does not wait.
 */
void transmission_cut(struct transmission *transmission);
