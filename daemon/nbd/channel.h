/*
 * The two threads that move one connection's bytes, so that the loop makes no call on its socket.
 * The receiver reads and parses requests; the sender writes replies, many to a call. Both simply
 * block, and shutdown() on the socket frees them. Only the loop's thread may call anything here.
 *
 * A request lives in a transfer, which belongs to one thread at a time. The loop gets it from
 * channel_next(), and its stage says what to do with it.
 */
#pragma once

#include "base/util.h"
#include "daemon/nbd/request.h"

#define MAX_TRANSFERS 64 /* of one connection; further requests wait in the socket */
/* A write up to this size comes with its request. Copying it costs less than asking for room. */
#define SMALL_BYTES (16 * KIB)

enum transfer_stage {
    TRANSFER_ASKED,   /* answer it, with channel_reply(); a write's bytes are in `small` */
    TRANSFER_UNREAD,  /* a large write: take a payload, and call channel_fill() */
    TRANSFER_FILLED,  /* write the payload, and call channel_reply() */
    TRANSFER_SETTLED, /* answered, or the connection broke: give its payload back, and release it */
};

struct transfer {
    enum transfer_stage stage;
    struct nbd_request request;
    struct payload payload; /* `data` is NULL while it has none */
    uint8_t head[MAX_REPLY_HEAD_BYTES];
    size_t head_bytes;
    uint8_t *body;
    size_t body_bytes;
    uint8_t *small; /* SMALL_BYTES */
    void *owner;    /* for the loop's use */

    /* Private. */
    size_t charge;
    int64_t deadline; /* loop only: for the client to do its part, or NEVER */
    STAILQ_ENTRY(transfer) link;
};

struct channel;

/* Borrows the blocking socket `fd`. Wakes `news` when channel_next() or channel_is_over() may have
 * a new answer. NULL, with errno set, if a thread cannot be started. */
struct channel *channel_new(struct loop *loop, int fd, const struct terms *terms,
                            struct waiters *news);
/* Once it is over. Returns how the client broke the protocol, or NULL. */
const char *channel_free(struct channel *channel);

/* NULL if there is none now. */
struct transfer *channel_next(struct channel *channel);
/* No request will come, and every transfer is released. */
bool channel_is_over(const struct channel *channel);
/* The earliest by which the client must have sent or taken a transfer's bytes, or NEVER. */
int64_t channel_deadline(const struct channel *channel);
/* Brings every later one forward to this. */
void channel_hurry(struct channel *channel, int64_t deadline);

/* Each takes a transfer back. The threads see nothing of it until channel_push(). */
void channel_fill(struct channel *channel, struct transfer *transfer, int64_t deadline);
void channel_reply(struct channel *channel, struct transfer *transfer, int64_t deadline);
void channel_release(struct channel *channel, struct transfer *transfer);
void channel_push(struct channel *channel);
