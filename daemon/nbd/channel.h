/*
 * The two threads that move one connection's bytes, so that the loop makes no call on its socket.
 * The receiver reads and parses requests; the sender writes replies, many to a call. Both simply
 * block, and shutdown() on the socket frees them. Only the loop's thread may call anything here.
 *
 * A request lives in a transfer, which belongs to one thread at a time. The loop gets it from
 * channel_next(), and its stage says what to do with it.
 *
 * A payload goes between the socket and the pool in one piece, with no copy but TLS's. But all
 * connections share the pool, so the loop can reclaim the payloads of a client that lags. The rest
 * of such a read or write then moves in slices, each borrowed only once the client is ready for it.
 */
#pragma once

#include "daemon/nbd/credit.h"
#include "daemon/nbd/request.h"
#include "daemon/nbd/stream.h"
#include "runtime/util.h"

#define MAX_TRANSFERS 64 /* of one connection; further requests wait in the socket */

enum transfer_stage {
    TRANSFER_ASKED,   /* answer it, with channel_reply(); a write's bytes are in `small` */
    TRANSFER_UNREAD,  /* a large write: take a payload, and call channel_fill() */
    TRANSFER_FILLED,  /* write the payload, and call channel_reply() */
    TRANSFER_PARTIAL, /* a write that goes on: give its payload back, and call channel_fill() */
    TRANSFER_DRAINED, /* a read that goes on: read more of it, and call channel_resume() */
    TRANSFER_SETTLED, /* answered, or the connection broke: give its payload back, and release it */
};

struct transfer {
    enum transfer_stage stage;
    struct nbd_request request;
    struct payload payload; /* `data` is NULL while it has none */
    uint8_t head[MAX_REPLY_HEAD_BYTES];
    size_t head_bytes;
    uint8_t *body; /* the next bytes to send, or the room for the next to be received */
    size_t body_bytes;
    size_t rest;    /* the bytes of the request's range that come after the body */
    uint8_t *small; /* SMALL_BYTES */

    /* For the loop's use. */
    void *owner;
    uint8_t *carried; /* the first bytes of a block, between two slices of a write */
    size_t carried_bytes;

    /* Private. */
    size_t charge;
    int64_t due;           /* loop only: for the client to do its part, or NEVER */
    uint64_t moved_before; /* loop only: the channel's count when `due` was set */
    STAILQ_ENTRY(transfer) link;
};

/* The offset in the export of a read's or a write's `body`. */
static inline uint64_t transfer_position(const struct transfer *transfer)
{
    return transfer->request.offset + transfer->request.length - transfer->rest -
           transfer->body_bytes;
}

void transfer_give_payload(struct transfer *transfer, struct export *export);

struct channel;

/* Borrows the stream, and shuts it if the client keeps a write or a reply waiting for
 * `patience`. Wakes `news` when channel_next() or channel_is_over() may have a new answer. NULL,
 * with errno set, if a thread cannot be started. */
struct channel *channel_new(struct loop *loop, struct stream stream, const struct terms *terms,
                            int64_t patience, struct waiters *news);
/* Once it is over. Returns how the client broke the protocol or stalled, or NULL. */
const char *channel_free(struct channel *channel);

/* Lets the requests that are parsed from now on reach as far as `size`. */
void channel_lengthen(struct channel *channel, uint64_t size);

/* NULL if there is none now. */
struct transfer *channel_next(struct channel *channel);
/* No request will come, and every transfer is released. */
bool channel_is_over(const struct channel *channel);
/* The earliest time at which the client lags with a transfer, or NEVER. Each byte that it sends or
 * takes puts that off, so a fast client never lags, however large its requests. */
int64_t channel_due(const struct channel *channel);
/* Takes back the payloads that wait for the client. A write's comes as TRANSFER_PARTIAL. It misses
 * those that are being sent at this moment, so call it again while the client lags. */
void channel_reclaim(struct channel *channel, struct export *export);

/* Each takes a transfer back. The threads see nothing of it until channel_push(). */
void channel_fill(struct channel *channel, struct transfer *transfer, int64_t due);
void channel_reply(struct channel *channel, struct transfer *transfer, int64_t due);
void channel_resume(struct channel *channel, struct transfer *transfer, int64_t due);
void channel_release(struct channel *channel, struct transfer *transfer);
void channel_push(struct channel *channel);
