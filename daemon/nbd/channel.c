#include "daemon/nbd/channel.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/socket.h>

#define INBOX_BYTES (64 * KIB)
/* A send ends after this much, so that its payloads go back while later ones are on their way. */
#define SEND_BYTES (256 * KIB)
/* A connection holds this fraction of the room for payloads at most, or else a single payload. */
#define SHARES 16

/* Each request in hand takes a fiber, so connections share this many. */
#define ALL_TRANSFERS 1024

STAILQ_HEAD(transfers, transfer);

static atomic_uint channel_count;

struct channel {
    struct loop *loop;
    int fd;
    struct terms terms;
    pthread_t receiver, sender;
    struct transfer transfers[MAX_TRANSFERS];
    uint8_t *smalls;

    /* The loop's. */
    struct waiters *news;
    struct transfers collected, replies, released;
    struct transfer *to_fill;
    bool input_ended, over;

    /* The receiver's. */
    uint8_t *inbox;
    size_t inbox_at, inbox_end;
    size_t read_ahead;
    const char *breach;

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t receiver_news, sender_news;
    struct transfers unused, for_loop, for_sender;
    struct transfer *fillable;
    unsigned in_use;
    size_t charged;
    struct completion bell;
    bool rung, receiver_ended, closing;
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

/* 0 at the end of the stream, or after an error. */
static size_t receive_some(const struct channel *channel, uint8_t *into, size_t bytes)
{
    ssize_t got;

    while ((got = recv(channel->fd, into, bytes, 0)) < 0 && errno == EINTR)
        ;
    return (size_t)MAX(got, 0);
}

static bool refill_inbox(struct channel *channel)
{
    channel->inbox_at = 0;
    channel->inbox_end = receive_some(channel, channel->inbox, channel->read_ahead);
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

static bool receive_large(struct channel *channel, uint8_t *into, size_t bytes)
{
    size_t done = take_from_inbox(channel, into, bytes);

    for (size_t got = 1; done < bytes && got; done += got)
        got = receive_some(channel, into + done, bytes - done);
    channel->read_ahead = REQUEST_BYTES; /* another is likely, and it too should skip the inbox */
    return done == bytes;
}

/* What the request will hold of the room for payloads. */
static size_t charge_of(const struct nbd_request *request, const struct export_limits *limits)
{
    uint32_t length = request_payload_bytes(request, limits);

    return length ? round_up(request->offset % limits->block_size + length, limits->block_size) : 0;
}

/* Blocks until the connection's limits allow for the request. */
static struct transfer *admit(struct channel *channel, const struct nbd_request *request)
{
    size_t charge = charge_of(request, &channel->terms.limits);
    size_t share = channel->terms.limits.payload_room / SHARES;

    pthread_mutex_lock(&channel->mutex);
    while (channel->in_use >= MIN(MAX_TRANSFERS, divide_up(ALL_TRANSFERS, channel_count)) ||
           (channel->charged && channel->charged + charge > share))
        pthread_cond_wait(&channel->receiver_news, &channel->mutex);

    struct transfer *transfer = pop(&channel->unused);

    channel->in_use++;
    channel->charged += charge;
    pthread_mutex_unlock(&channel->mutex);
    transfer->request = *request;
    transfer->charge = charge;
    return transfer;
}

static bool receive_large_write(struct channel *channel, struct transfer *transfer)
{
    hand_to_loop(channel, transfer, TRANSFER_UNREAD);
    pthread_mutex_lock(&channel->mutex);
    while (!channel->fillable)
        pthread_cond_wait(&channel->receiver_news, &channel->mutex);
    channel->fillable = NULL;
    pthread_mutex_unlock(&channel->mutex);

    bool whole = receive_large(channel, transfer->payload.data, transfer->request.length);

    hand_to_loop(channel, transfer, whole ? TRANSFER_FILLED : TRANSFER_SETTLED);
    return whole;
}

/* False if there will be no more. */
static bool receive_request(struct channel *channel)
{
    uint8_t bytes[REQUEST_BYTES];
    struct nbd_request request;

    if (!receive_small(channel, bytes, sizeof bytes))
        return false;
    channel->breach = request_parse(&request, bytes, &channel->terms);
    if (channel->breach || request.command == NBD_CMD_DISC)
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

/* A failure shuts the socket, so that no later reply can follow one that was cut short. */
static void send_parts(int fd, struct iovec *parts, size_t count)
{
    while (count) {
        struct msghdr message = {.msg_iov = parts, .msg_iovlen = count};
        ssize_t result = sendmsg(fd, &message, MSG_NOSIGNAL);
        size_t sent = (size_t)MAX(result, 0);

        if (result < 0 && errno != EINTR) {
            shutdown(fd, SHUT_RDWR);
            return;
        }
        for (; count && sent >= parts->iov_len; parts++, count--)
            sent -= parts->iov_len;
        if (count)
            *parts = (struct iovec){(uint8_t *)parts->iov_base + sent, parts->iov_len - sent};
    }
}

/* With the mutex held, which it drops while it sends. */
static void send_replies(struct channel *channel)
{
    struct transfers batch = STAILQ_HEAD_INITIALIZER(batch);
    struct iovec parts[2 * MAX_TRANSFERS];
    struct transfer *transfer;
    size_t count = 0;

    for (size_t bytes = 0; bytes < SEND_BYTES && (transfer = pop(&channel->for_sender));) {
        parts[count++] = (struct iovec){transfer->head, transfer->head_bytes};
        if (transfer->body_bytes)
            parts[count++] = (struct iovec){transfer->body, transfer->body_bytes};
        bytes += transfer->body_bytes;
        transfer->stage = TRANSFER_SETTLED;
        STAILQ_INSERT_TAIL(&batch, transfer, link);
    }
    pthread_mutex_unlock(&channel->mutex);
    send_parts(channel->fd, parts, count);
    pthread_mutex_lock(&channel->mutex);
    STAILQ_CONCAT(&channel->for_loop, &batch);
    ring(channel);
}

static void *run_sender(void *arg)
{
    struct channel *channel = arg;

    pthread_mutex_lock(&channel->mutex);
    while (!channel->closing) {
        if (STAILQ_EMPTY(&channel->for_sender))
            pthread_cond_wait(&channel->sender_news, &channel->mutex);
        else
            send_replies(channel);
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
    channel_count--;
    pthread_cond_destroy(&channel->receiver_news);
    pthread_cond_destroy(&channel->sender_news);
    pthread_mutex_destroy(&channel->mutex);
    free(channel->smalls);
    free(channel->inbox);
    free(channel);
}

struct channel *channel_new(struct loop *loop, int fd, const struct terms *terms,
                            struct waiters *news)
{
    struct channel *channel = NEW(struct channel, 1);

    *channel = (struct channel){
        .loop = loop,
        .fd = fd,
        .terms = *terms,
        .smalls = must(malloc(MAX_TRANSFERS * SMALL_BYTES)),
        .news = news,
        .collected = STAILQ_HEAD_INITIALIZER(channel->collected),
        .replies = STAILQ_HEAD_INITIALIZER(channel->replies),
        .released = STAILQ_HEAD_INITIALIZER(channel->released),
        .inbox = must(malloc(INBOX_BYTES)),
        .read_ahead = REQUEST_BYTES,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .receiver_news = PTHREAD_COND_INITIALIZER,
        .sender_news = PTHREAD_COND_INITIALIZER,
        .unused = STAILQ_HEAD_INITIALIZER(channel->unused),
        .for_loop = STAILQ_HEAD_INITIALIZER(channel->for_loop),
        .for_sender = STAILQ_HEAD_INITIALIZER(channel->for_sender),
        .bell.run = answer_bell,
    };
    for (size_t i = 0; i < MAX_TRANSFERS; i++) {
        channel->transfers[i].small = channel->smalls + i * SMALL_BYTES;
        channel->transfers[i].deadline = NEVER;
        STAILQ_INSERT_TAIL(&channel->unused, &channel->transfers[i], link);
    }

    channel_count++;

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

struct transfer *channel_next(struct channel *channel)
{
    struct transfer *transfer = pop(&channel->collected);

    if (transfer)
        transfer->deadline = NEVER;
    return transfer;
}

bool channel_is_over(const struct channel *channel)
{
    return channel->over;
}

int64_t channel_deadline(const struct channel *channel)
{
    int64_t earliest = NEVER;

    for (size_t i = 0; i < MAX_TRANSFERS; i++)
        earliest = MIN(earliest, channel->transfers[i].deadline);
    return earliest;
}

void channel_hurry(struct channel *channel, int64_t deadline)
{
    for (size_t i = 0; i < MAX_TRANSFERS; i++)
        if (channel->transfers[i].deadline != NEVER)
            channel->transfers[i].deadline = MIN(channel->transfers[i].deadline, deadline);
}

void channel_fill(struct channel *channel, struct transfer *transfer, int64_t deadline)
{
    transfer->deadline = deadline;
    channel->to_fill = transfer;
}

void channel_reply(struct channel *channel, struct transfer *transfer, int64_t deadline)
{
    transfer->deadline = deadline;
    STAILQ_INSERT_TAIL(&channel->replies, transfer, link);
}

void channel_release(struct channel *channel, struct transfer *transfer)
{
    STAILQ_INSERT_TAIL(&channel->released, transfer, link);
}

void channel_push(struct channel *channel)
{
    bool for_receiver = channel->to_fill || !STAILQ_EMPTY(&channel->released);
    bool for_sender = !STAILQ_EMPTY(&channel->replies);

    pthread_mutex_lock(&channel->mutex);
    for (struct transfer *transfer; (transfer = pop(&channel->released));) {
        channel->in_use--;
        channel->charged -= transfer->charge;
        STAILQ_INSERT_HEAD(&channel->unused, transfer, link);
    }
    STAILQ_CONCAT(&channel->for_sender, &channel->replies);
    if (channel->to_fill)
        channel->fillable = channel->to_fill;
    channel->to_fill = NULL;
    channel->over = channel->input_ended && !channel->in_use;
    pthread_mutex_unlock(&channel->mutex);
    if (for_receiver)
        pthread_cond_signal(&channel->receiver_news);
    if (for_sender)
        pthread_cond_signal(&channel->sender_news);
}
