/* What the files of the NBD server share about its connections. Loop thread only. */
#pragma once

#include "daemon/config.h"
#include "daemon/nbd/server.h"
#include "daemon/nbd/transmission.h"
#include "daemon/socket.h"

struct offered {
    struct supervisor *array;
    struct hold hold;
    TAILQ_ENTRY(offered) link;
};

/* Each kind has a limit of its own, so that none can crowd out another. */
enum peer_kind {
    PEER_LOCAL,    /* on the Unix socket */
    PEER_STRANGER, /* over TCP, until it has proved a key */
    PEER_KNOWN,    /* over TCP, from then on */
};

/* Owned by its fiber. */
struct connection {
    struct nbd_server *server;
    enum peer_kind kind;
    union tcp_address address;        /* unless it is local */
    struct transmission transmission; /* has no export until the handshake chooses one */
    int64_t deadline;                 /* of the handshake */
    int64_t since;                    /* by the wall clock */
    bool dismissed;
    bool has_written, superseded; /* fence.c */
    TAILQ_ENTRY(connection) link;
};

enum refusal {
    REFUSAL_NO_TLS,
    REFUSAL_TLS,
    REFUSAL_KEY,
    REFUSAL_EXPORT,
    REFUSAL_TIMEOUT,
    REFUSAL_CROWDED,
    REFUSAL_KINDS,
};

struct refusals {
    uint64_t total;
    int64_t period_end;
    unsigned in_period;
};

struct acceptor {
    struct nbd_server *server;
    int fd;
    enum peer_kind kind;
};

struct nbd_server {
    struct loop *loop;
    const struct config *config;
    int64_t patience;
    int64_t next_exchange; /* of keys */
    struct listener listener;
    struct acceptor acceptors[1 + MAX_LISTEN_ADDRESSES]; /* the first is the listener's */
    unsigned acceptor_count, accepting;
    int hangups; /* transmission.h */
    bool closed;
    TAILQ_HEAD(, offered) arrays;
    TAILQ_HEAD(, connection) connections; /* oldest first; opening an export renews one */
    struct waiters closing, fiber_ended;
    struct refusals refusals[REFUSAL_KINDS];
    uint64_t revoked, superseded; /* connections */
};

/* Of a known peer. */
static inline const char *identity_of(const struct connection *connection)
{
    assert(connection->kind == PEER_KNOWN);
    return tls_key(connection->transmission.stream.tls)->identity;
}

/* server.c */
struct offered *find_offered(const struct nbd_server *server, const struct supervisor *array);
/* Lets it finish the requests that it has begun. */
void dismiss(struct connection *connection);
/* Ends it at once. None of its writes begins afterwards. */
void expel(struct connection *connection);

/* negotiation.c: the handshake. True if an export is open, and transmission begins. Waits. */
bool negotiate(struct connection *connection);

/* admission.c: whether a connection may be added, or a stranger become known as `identity`. Either
 * may dismiss another to make room. */
bool admit_newcomer(struct nbd_server *server, enum peer_kind kind);
bool admit_identity(struct nbd_server *server, const char *identity);

/* access.c */
bool may_use(const struct connection *connection, const struct supervisor *array);

/* fence.c: a known peer's `before_write`. */
void fence_older_connections(struct transmission *transmission);

/* report.c: these count, log, and raise events. */
void announce_attached(const struct connection *connection, bool attached);
void announce_superseded(const struct connection *connection);
void announce_refusal(const struct connection *connection, enum refusal refusal, const char *cause);
void announce_revocation(const struct connection *connection, const char *cause, bool raise_event);
