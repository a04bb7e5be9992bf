#include "daemon/nbd/channel.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/socket.h>

#define INBOX_BYTES (64 * KIB)
/* A send ends after this much, so that its payloads go back while later ones are on their way. */
#define SEND_BYTES (256 * KIB)
/* A connection holds this fraction of the room for payloads at most, or else a single payload. */
#define SHARES 16

/* A connection has this many transfers whatever the others do. It borrows the rest. */
#define OWN_TRANSFERS 2

/* A client that moves bytes at 250 MB/s keeps up. The socket's buffer takes up to 2 MiB even from a
 * client that reads nothing, and the time earned by that must stay small for all connections. */
#define NANOSECONDS_A_BYTE 4
/* How often the receiver looks whether its payload is reclaimed, while it waits for the client. */
#define RECLAIM_TICK (10 * MILLISECOND)

#define STALLED_IN_WRITE "it stopped in the middle of a write"

STAILQ_HEAD(transfers, transfer);

struct channel {
    struct loop *loop;
    struct stream stream;
    struct terms terms;
    int64_t patience;
    pthread_t receiver, sender;
    struct transfer transfers[MAX_TRANSFERS];
    uint8_t *smalls;            /* of its own transfers, which are the first */
    atomic_uint_fast64_t moved; /* bytes of large writes and of replies */
    atomic_bool reclaiming;     /* the payload that the receiver is filling */
    _Atomic(const char *) breach;

    /* The loop's. */
    struct waiters *news;
    struct transfers collected, replies, released;
    struct transfer *to_fill, *to_resume;
    bool input_ended, over;

    /* The receiver's. */
    uint8_t *inbox;
    size_t inbox_at, inbox_end;
    size_t read_ahead;

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t receiver_news, sender_news;
    struct transfers unused_own, unused, for_loop, for_sender;
    struct transfer *fillable;
    unsigned in_use;
    size_t charged;
    struct completion bell;
    bool rung, receiver_ended, closing;
    bool sending;   /* the sender is using the transfers of `for_sender` */
    bool mid_reply; /* the loop has the transfer whose reply must go on next */
};

static struct transfer *pop(struct transfers *list)
{
    struct transfer *first = STAILQ_FIRST(list);

    if (first)
        STAILQ_REMOVE_HEAD(list, link);
    return first;
}

/* With the mutex held. One ring serves for all that comes before the loop answers it. */
static void ring(struct channel *channel)
{
    if (!channel->rung)
        loop_post(channel->loop, &channel->bell);
    channel->rung = true;
}

static void answer_bell(struct completion *bell)
{
    struct channel *channel = CONTAINER_OF(bell, struct channel, bell);

    pthread_mutex_lock(&channel->mutex);
    STAILQ_CONCAT(&channel->collected, &channel->for_loop);
    channel->input_ended = channel->receiver_ended;
    channel->rung = false;
    pthread_mutex_unlock(&channel->mutex);
    loop_wake(channel->news);
}

static void hand_to_loop(struct channel *channel, struct transfer *transfer,
                         enum transfer_stage stage)
{
    transfer->stage = stage;
    pthread_mutex_lock(&channel->mutex);
    STAILQ_INSERT_TAIL(&channel->for_loop, transfer, link);
    ring(channel);
    pthread_mutex_unlock(&channel->mutex);
}

static bool refill_inbox(struct channel *channel)
{
    channel->inbox_at = 0;
    channel->inbox_end = stream_receive_some(&channel->stream, channel->inbox, channel->read_ahead);
    channel->read_ahead = INBOX_BYTES;
    return channel->inbox_end > 0;
}

/* Moves up to `bytes` out of the inbox, to `into` unless that is NULL. Returns how many. */
static size_t take_from_inbox(struct channel *channel, uint8_t *into, size_t bytes)
{
    size_t taken = MIN(bytes, channel->inbox_end - channel->inbox_at);

    if (into)
        memcpy(into, channel->inbox + channel->inbox_at, taken);
    channel->inbox_at += taken;
    return taken;
}

/* Through the inbox, so that one call on the socket brings many small requests. */
static bool receive_small(struct channel *channel, uint8_t *into, size_t bytes)
{
    size_t done = take_from_inbox(channel, into, bytes);

    while (done < bytes && refill_inbox(channel))
        done += take_from_inbox(channel, into ? into + done : NULL, bytes - done);
    return done == bytes;
}

/* Returns false. */
static bool cut_off(struct channel *channel, const char *cause)
{
    channel->breach = cause;
    shutdown(channel->stream.fd, SHUT_RDWR);
    return false;
}

static void advance_body(struct channel *channel, struct transfer *transfer, size_t bytes)
{
    transfer->body += bytes;
    transfer->body_bytes -= bytes;
    channel->moved += bytes;
}

/* Until the body is full, or is reclaimed. False if the stream has ended. */
static bool receive_body(struct channel *channel, struct transfer *transfer)
{
    advance_body(channel, transfer, take_from_inbox(channel, transfer->body, transfer->body_bytes));
    channel->read_ahead = REQUEST_BYTES; /* another is likely, and it too should skip the inbox */
    for (int64_t idle = 0; transfer->body_bytes;) {
        ssize_t got = stream_receive(&channel->stream, transfer->body, transfer->body_bytes);

        if (got > 0) {
            advance_body(channel, transfer, (size_t)got);
            idle = 0;
        } else if (!got || errno != EAGAIN) {
            return false;
        } else if (channel->reclaiming) {
            break;
        } else if (!stream_await(&channel->stream, POLLIN, RECLAIM_TICK) &&
                   (idle += RECLAIM_TICK) >= channel->patience) {
            return cut_off(channel, STALLED_IN_WRITE);
        }
    }
    return true;
}

/* What the request will hold of the room for payloads. */
static size_t charge_of(const struct nbd_request *request, const struct export_limits *limits)
{
    uint32_t length = request_payload_bytes(request, limits);

    return length ? round_up(request->offset % limits->block_size + length, limits->block_size) : 0;
}

/* With the mutex held. NULL only while it has others in use, whose release wakes the receiver. */
static struct transfer *take_transfer(struct channel *channel)
{
    if (!STAILQ_EMPTY(&channel->unused_own))
        return pop(&channel->unused_own);

    struct transfer *transfer = STAILQ_FIRST(&channel->unused);

    if (!transfer)
        return NULL;
    transfer->small =
        credit_borrow(channel->terms.limits.payload_room, channel->in_use - OWN_TRANSFERS);
    return transfer->small ? pop(&channel->unused) : NULL;
}

/* With the mutex held. */
static void return_transfer(struct channel *channel, struct transfer *transfer)
{
    bool own = transfer < channel->transfers + OWN_TRANSFERS;

    if (!own)
        credit_return(transfer->small);
    STAILQ_INSERT_HEAD(own ? &channel->unused_own : &channel->unused, transfer, link);
}

/* Blocks until the connection's limits allow for the request. */
static struct transfer *admit(struct channel *channel, const struct nbd_request *request)
{
    size_t charge = charge_of(request, &channel->terms.limits);
    size_t share = channel->terms.limits.payload_room / SHARES;
    struct transfer *transfer;

    pthread_mutex_lock(&channel->mutex);
    while ((channel->charged && channel->charged + charge > share) ||
           !(transfer = take_transfer(channel)))
        pthread_cond_wait(&channel->receiver_news, &channel->mutex);
    channel->in_use++;
    channel->charged += charge;
    pthread_mutex_unlock(&channel->mutex);
    transfer->request = *request;
    transfer->charge = charge;
    transfer->body_bytes = transfer->rest = 0;
    return transfer;
}

/* Blocks until the loop has called channel_fill(). */
static void lend_to_loop(struct channel *channel, struct transfer *transfer,
                         enum transfer_stage stage)
{
    hand_to_loop(channel, transfer, stage);
    pthread_mutex_lock(&channel->mutex);
    while (!channel->fillable)
        pthread_cond_wait(&channel->receiver_news, &channel->mutex);
    channel->fillable = NULL;
    pthread_mutex_unlock(&channel->mutex);
}

static bool receive_large_write(struct channel *channel, struct transfer *transfer)
{
    bool open;

    transfer->rest = transfer->request.length;
    do {
        lend_to_loop(channel, transfer, TRANSFER_UNREAD);
        open = receive_body(channel, transfer);
        if (!open || !(transfer->body_bytes + transfer->rest))
            break;
        lend_to_loop(channel, transfer, TRANSFER_PARTIAL);
        open = stream_await(&channel->stream, POLLIN, channel->patience) ||
               cut_off(channel, STALLED_IN_WRITE);
    } while (open);
    hand_to_loop(channel, transfer, open ? TRANSFER_FILLED : TRANSFER_SETTLED);
    return open;
}

/* False if there will be no more. */
static bool receive_request(struct channel *channel)
{
    uint8_t bytes[REQUEST_BYTES];
    struct nbd_request request;

    if (!receive_small(channel, bytes, sizeof bytes))
        return false;

    const char *breach = request_parse(&request, bytes, &channel->terms);

    if (breach)
        channel->breach = breach;
    if (breach || request.command == NBD_CMD_DISC)
        return false;

    struct transfer *transfer = admit(channel, &request);
    size_t following = request.command == NBD_CMD_WRITE ? request.length : 0;

    if (following > SMALL_BYTES && !request.error)
        return receive_large_write(channel, transfer);

    bool whole = receive_small(channel, request.error ? NULL : transfer->small, following);

    hand_to_loop(channel, transfer, whole ? TRANSFER_ASKED : TRANSFER_SETTLED);
    return whole;
}

static void *run_receiver(void *arg)
{
    struct channel *channel = arg;

    while (receive_request(channel))
        ;
    pthread_mutex_lock(&channel->mutex);
    channel->receiver_ended = true;
    ring(channel);
    pthread_mutex_unlock(&channel->mutex);
    return NULL;
}

/* Returns how many parts there are. No reply can follow one that is not all at hand. */
static size_t gather_replies(const struct channel *channel, struct iovec *parts, size_t *bytes)
{
    struct transfer *transfer;
    size_t count = 0;

    STAILQ_FOREACH (transfer, &channel->for_sender, link) {
        parts[count++] = (struct iovec){transfer->head, transfer->head_bytes};
        if (transfer->body_bytes)
            parts[count++] = (struct iovec){transfer->body, transfer->body_bytes};
        *bytes += transfer->head_bytes + transfer->body_bytes;
        if (*bytes >= SEND_BYTES || transfer->rest)
            break;
    }
    return count;
}

/* Takes the bytes off the front of the queue, and gives the loop what has no more to send. */
static void note_sent(struct channel *channel, size_t sent, bool broken)
{
    for (struct transfer *transfer;
         !channel->mid_reply && (transfer = STAILQ_FIRST(&channel->for_sender));) {
        size_t of_head = MIN(sent, transfer->head_bytes);
        size_t of_body = MIN(sent - of_head, transfer->body_bytes);

        transfer->head_bytes -= of_head;
        memmove(transfer->head, transfer->head + of_head, transfer->head_bytes);
        if (of_body)
            advance_body(channel, transfer, of_body);
        sent -= of_head + of_body;
        if (!broken && transfer->head_bytes + transfer->body_bytes)
            break;
        channel->mid_reply = !broken && transfer->rest;
        transfer->stage = channel->mid_reply ? TRANSFER_DRAINED : TRANSFER_SETTLED;
        pop(&channel->for_sender);
        STAILQ_INSERT_TAIL(&channel->for_loop, transfer, link);
        ring(channel);
    }
}

/* With the mutex held, which it drops while it sends. False if some is left to send. A failure
 * shuts the socket, so that no later reply can follow one that was cut short. */
static bool send_replies(struct channel *channel)
{
    struct iovec parts[2 * MAX_TRANSFERS];
    size_t bytes = 0;
    size_t count = gather_replies(channel, parts, &bytes);

    channel->sending = true;
    pthread_mutex_unlock(&channel->mutex);

    ssize_t result = stream_send(&channel->stream, parts, count);
    bool broken = result < 0 && errno != EAGAIN;

    if (broken)
        shutdown(channel->stream.fd, SHUT_RDWR);
    pthread_mutex_lock(&channel->mutex);
    channel->sending = false;
    note_sent(channel, (size_t)MAX(result, 0), broken);
    return broken || result == (ssize_t)bytes;
}

static void *run_sender(void *arg)
{
    struct channel *channel = arg;

    pthread_mutex_lock(&channel->mutex);
    while (!channel->closing) {
        if (STAILQ_EMPTY(&channel->for_sender) || channel->mid_reply) {
            pthread_cond_wait(&channel->sender_news, &channel->mutex);
        } else if (!send_replies(channel)) {
            pthread_mutex_unlock(&channel->mutex);
            if (!stream_await(&channel->stream, POLLOUT, channel->patience))
                cut_off(channel, "it does not take its replies");
            pthread_mutex_lock(&channel->mutex);
        }
    }
    pthread_mutex_unlock(&channel->mutex);
    return NULL;
}

/* It has nothing to send, so the join does not block. */
static void end_sender(struct channel *channel)
{
    pthread_mutex_lock(&channel->mutex);
    channel->closing = true;
    pthread_mutex_unlock(&channel->mutex);
    pthread_cond_signal(&channel->sender_news);
    pthread_join(channel->sender, NULL);
}

static int start_threads(struct channel *channel)
{
    int failure = pthread_create(&channel->sender, NULL, run_sender, channel);

    if (failure)
        return failure;
    failure = pthread_create(&channel->receiver, NULL, run_receiver, channel);
    if (failure)
        end_sender(channel);
    return failure;
}

static void dispose(struct channel *channel)
{
    credit_leave();
    pthread_cond_destroy(&channel->receiver_news);
    pthread_cond_destroy(&channel->sender_news);
    pthread_mutex_destroy(&channel->mutex);
    free(channel->smalls);
    free(channel->inbox);
    free(channel);
}

struct channel *channel_new(struct loop *loop, struct stream stream, const struct terms *terms,
                            int64_t patience, struct waiters *news)
{
    struct channel *channel = NEW(struct channel, 1);

    *channel = (struct channel){
        .loop = loop,
        .stream = stream,
        .terms = *terms,
        .patience = patience,
        .smalls = must(malloc(OWN_TRANSFERS * SMALL_BYTES)),
        .news = news,
        .collected = STAILQ_HEAD_INITIALIZER(channel->collected),
        .replies = STAILQ_HEAD_INITIALIZER(channel->replies),
        .released = STAILQ_HEAD_INITIALIZER(channel->released),
        .inbox = must(malloc(INBOX_BYTES)),
        .read_ahead = REQUEST_BYTES,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .receiver_news = PTHREAD_COND_INITIALIZER,
        .sender_news = PTHREAD_COND_INITIALIZER,
        .unused_own = STAILQ_HEAD_INITIALIZER(channel->unused_own),
        .unused = STAILQ_HEAD_INITIALIZER(channel->unused),
        .for_loop = STAILQ_HEAD_INITIALIZER(channel->for_loop),
        .for_sender = STAILQ_HEAD_INITIALIZER(channel->for_sender),
        .bell = {.run = answer_bell, .shared = true},
    };
    for (size_t i = 0; i < MAX_TRANSFERS; i++) {
        struct transfer *transfer = &channel->transfers[i];

        transfer->small = i < OWN_TRANSFERS ? channel->smalls + i * SMALL_BYTES : NULL;
        transfer->due = NEVER;
        STAILQ_INSERT_TAIL(transfer->small ? &channel->unused_own : &channel->unused, transfer,
                           link);
    }

    credit_join();

    int failure = start_threads(channel);

    if (!failure)
        return channel;
    dispose(channel);
    errno = failure;
    return NULL;
}

const char *channel_free(struct channel *channel)
{
    end_sender(channel);
    pthread_join(channel->receiver, NULL);

    const char *breach = channel->breach;

    dispose(channel);
    return breach;
}

void channel_lengthen(struct channel *channel, uint64_t size)
{
    channel->terms.limits.size = size;
}

struct transfer *channel_next(struct channel *channel)
{
    struct transfer *transfer = pop(&channel->collected);

    if (transfer)
        transfer->due = NEVER;
    return transfer;
}

bool channel_is_over(const struct channel *channel)
{
    return channel->over;
}

int64_t channel_due(const struct channel *channel)
{
    uint64_t moved = channel->moved;
    int64_t earliest = NEVER;

    for (size_t i = 0; i < MAX_TRANSFERS; i++) {
        const struct transfer *transfer = &channel->transfers[i];

        if (transfer->due != NEVER)
            earliest = MIN(earliest, transfer->due + (int64_t)(moved - transfer->moved_before) *
                                                         NANOSECONDS_A_BYTE);
    }
    return earliest;
}

void transfer_give_payload(struct transfer *transfer, struct export *export)
{
    if (transfer->payload.data)
        payload_give(export, &transfer->payload);
}

/* What is kept ends with a page. So no sector is put together from two readings, between which a
 * write could come. */
static void keep_front_of_body(struct transfer *transfer)
{
    size_t kept = MIN(transfer->body_bytes, SMALL_BYTES - transfer_position(transfer) % PAGE_BYTES);

    transfer->body = memcpy(transfer->small, transfer->body, kept);
    transfer->rest += transfer->body_bytes - kept;
    transfer->body_bytes = kept;
}

void channel_reclaim(struct channel *channel, struct export *export)
{
    struct transfer *transfer;

    channel->reclaiming = true;
    pthread_mutex_lock(&channel->mutex);
    STAILQ_FOREACH (transfer, &channel->for_sender, link) {
        if (channel->sending || !transfer->payload.data)
            continue;
        keep_front_of_body(transfer);
        transfer_give_payload(transfer, export);
    }
    pthread_mutex_unlock(&channel->mutex);
}

static void set_due(const struct channel *channel, struct transfer *transfer, int64_t due)
{
    transfer->due = due;
    transfer->moved_before = channel->moved;
}

void channel_fill(struct channel *channel, struct transfer *transfer, int64_t due)
{
    set_due(channel, transfer, due);
    channel->reclaiming = false;
    channel->to_fill = transfer;
}

void channel_reply(struct channel *channel, struct transfer *transfer, int64_t due)
{
    set_due(channel, transfer, due);
    STAILQ_INSERT_TAIL(&channel->replies, transfer, link);
}

void channel_resume(struct channel *channel, struct transfer *transfer, int64_t due)
{
    set_due(channel, transfer, due);
    channel->to_resume = transfer;
}

void channel_release(struct channel *channel, struct transfer *transfer)
{
    STAILQ_INSERT_TAIL(&channel->released, transfer, link);
}

void channel_push(struct channel *channel)
{
    bool for_receiver = channel->to_fill || !STAILQ_EMPTY(&channel->released);
    bool for_sender = channel->to_resume || !STAILQ_EMPTY(&channel->replies);

    pthread_mutex_lock(&channel->mutex);
    for (struct transfer *transfer; (transfer = pop(&channel->released));) {
        channel->in_use--;
        channel->charged -= transfer->charge;
        return_transfer(channel, transfer);
    }
    STAILQ_CONCAT(&channel->for_sender, &channel->replies);
    if (channel->to_fill)
        channel->fillable = channel->to_fill;
    if (channel->to_resume) {
        STAILQ_INSERT_HEAD(&channel->for_sender, channel->to_resume, link);
        channel->mid_reply = false;
    }
    channel->to_fill = channel->to_resume = NULL;
    channel->over = channel->input_ended && !channel->in_use;
    pthread_mutex_unlock(&channel->mutex);
    if (for_receiver)
        pthread_cond_signal(&channel->receiver_news);
    if (for_sender)
        pthread_cond_signal(&channel->sender_news);
}
