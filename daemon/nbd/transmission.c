#include "daemon/nbd/transmission.h"

#include "daemon/nbd/perform.h"
#include "runtime/log.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>

/* How long a client may hold a payload that others wait for. Its own wait for the room counts, or
 * clients that stall would each hold it that long in turn. */
#define HOLD_TIME (250 * MILLISECOND)
#define LEAST_HOLD_TIME (10 * MILLISECOND)
/* For collecting replies, once the connection is to end. */
#define PARTING_TIME SECOND
#define TOO_SLOW_TO_PART "it was too slow to take its last replies"

static void log_cut(const struct transmission *transmission, const char *cause)
{
    log_line(LOG_WARNING, "export %s: disconnected a client: %s", transmission->offer.name, cause);
}

static int64_t client_due(struct transmission *transmission, const struct transfer *transfer)
{
    int64_t waited = transfer->payload.data ? transfer->payload.waited : 0;
    int64_t due = loop_turn_began(transmission->loop) + MAX(HOLD_TIME - waited, LEAST_HOLD_TIME);

    transmission->next_check = MIN(transmission->next_check, due);
    return due;
}

static void abandon(struct transmission *transmission)
{
    transmission->cut = true;
    export_abandon(transmission->export);
}

void transmission_cut(struct transmission *transmission)
{
    shutdown(transmission->stream.fd, SHUT_RDWR);
    abandon(transmission);
}

static void cut(struct transmission *transmission, const char *cause)
{
    if (!transmission->cut)
        log_cut(transmission, cause);
    transmission_cut(transmission);
}

static void answer(struct transmission *transmission, struct transfer *transfer)
{
    perform_request(transmission, transfer);
    /* Linux makes an I/O error of any error, but resends what a closed socket left unanswered. */
    if (transfer->request.error && transmission->ending && !transmission->terms.structured)
        cut(transmission, "a request could not be finished, and is left for it to send again");
    transfer->head_bytes =
        reply_head(transfer->head, &transfer->request, &transmission->terms, transfer->body_bytes);
    channel_reply(transmission->channel, transfer, client_due(transmission, transfer));
}

/* The head of the reply has said that the read succeeded, so only a hang-up can say otherwise. */
static void go_on_reading(struct transmission *transmission, struct transfer *transfer)
{
    if (transmission->ending)
        cut(transmission, TOO_SLOW_TO_PART);
    if (read_slice(transmission, transfer))
        cut(transmission, "a read failed after its reply had begun");
    channel_resume(transmission->channel, transfer, client_due(transmission, transfer));
}

static void attend(void *arg)
{
    struct transfer *transfer = arg;
    struct transmission *transmission = transfer->owner;

    switch (transfer->stage) {
    case TRANSFER_UNREAD:
        make_room_for_write(transmission, transfer);
        channel_fill(transmission->channel, transfer, client_due(transmission, transfer));
        break;
    case TRANSFER_PARTIAL:
        write_slice(transmission, transfer);
        channel_fill(transmission->channel, transfer, NEVER);
        break;
    case TRANSFER_DRAINED:
        go_on_reading(transmission, transfer);
        break;
    default:
        answer(transmission, transfer);
    }
    loop_wake(&transmission->news);
}

static bool is_write(const struct nbd_request *request)
{
    return !request->error &&
           (request->command == NBD_CMD_WRITE || request->command == NBD_CMD_TRIM ||
            request->command == NBD_CMD_WRITE_ZEROES);
}

static void dispatch(struct transmission *transmission, struct transfer *transfer)
{
    transfer->owner = transmission;
    if (transfer->stage != TRANSFER_SETTLED) {
        if (transmission->before_write && is_write(&transfer->request))
            transmission->before_write(transmission);
        loop_spawn(transmission->loop, attend, transfer);
        return;
    }
    forget_carried(transfer);
    transfer_give_payload(transfer, transmission->export);
    channel_release(transmission->channel, transfer);
}

/* A client that gives up on a connection sends its requests again on another, and goes on from
 * there. The old ones may still be unread, so the end of their stream is seen too late. But the
 * kernel flags a hang-up within the client's close(), and therefore before any later request was
 * sent: asking for the flags before a request begins keeps the two in order. Over TCP that
 * holds only once the close has arrived, and fence.c covers the time until then. */
static void abandon_closed_connections(int hangups)
{
    for (struct epoll_event event; epoll_wait(hangups, &event, 1, 0) == 1;)
        abandon(event.data.ptr);
}

/* A zeroing can take minutes, and the end does not wait for that. It ends with ESHUTDOWN. */
static void check_ending(struct transmission *transmission)
{
    if (!transmission->ending || transmission->cut)
        return;

    int64_t last_moment = transmission->ending + long_request_time(transmission);

    if (loop_now(transmission->loop) >= last_moment)
        abandon(transmission);
    else
        transmission->next_check = MIN(transmission->next_check, last_moment);
}

static void check_client(struct transmission *transmission)
{
    int64_t now = loop_now(transmission->loop);

    if (now < transmission->next_check)
        return;

    int64_t due = channel_due(transmission->channel);

    transmission->next_check = MAX(due, now + LEAST_HOLD_TIME);
    if (due > now)
        return;
    if (transmission->ending && now - MAX(due, transmission->ending) >= PARTING_TIME)
        cut(transmission, TOO_SLOW_TO_PART);
    else if (export_room_is_awaited(transmission->export))
        channel_reclaim(transmission->channel, transmission->export);
}

static void serve_requests(struct transmission *transmission)
{
    struct channel *channel =
        channel_new(transmission->loop, transmission->stream, &transmission->terms,
                    transmission->patience, &transmission->news);

    if (!channel) {
        log_cut(transmission, strerror(errno));
        return;
    }
    transmission->channel = channel;
    while (!channel_is_over(channel)) {
        /* This fiber and those of its requests touch only the connection and the payloads. */
        loop_share(transmission->loop);
        loop_wait(transmission->loop, &transmission->news, transmission->next_check);
        abandon_closed_connections(transmission->hangups);
        for (struct transfer *transfer; (transfer = channel_next(channel));)
            dispatch(transmission, transfer);
        channel_push(channel);
        check_client(transmission);
        check_ending(transmission);
    }
    loop_exclusive(transmission->loop);
    transmission->channel = NULL;

    const char *breach = channel_free(channel);

    if (breach)
        log_cut(transmission, breach);
}

static int watch_for_hangup(struct transmission *transmission, int operation, uint32_t events)
{
    struct epoll_event event = {.events = events | EPOLLONESHOT, .data.ptr = transmission};

    return epoll_ctl(transmission->hangups, operation, transmission->stream.fd, &event);
}

void transmission_run(struct transmission *transmission)
{
    /* TCP shows a close only as the end of the client's half. */
    uint32_t hangup = transmission->stream.tls ? EPOLLRDHUP : EPOLLHUP;

    if (watch_for_hangup(transmission, EPOLL_CTL_ADD, hangup)) {
        log_cut(transmission, strerror(errno));
        return;
    }
    /* A client without structured replies may be Linux, which queues a hundred trims of 4 GiB and
     * gives the device up if one outlasts its timeout. The protocol makes a trim only a hint. */
    if (!transmission->terms.structured)
        export_limit_trims(transmission->export, long_request_time(transmission));
    serve_requests(transmission);
    epoll_ctl(transmission->hangups, EPOLL_CTL_DEL, transmission->stream.fd, NULL);
}

void transmission_end(struct transmission *transmission)
{
    /* The end of the input that comes next is not the client's close. */
    watch_for_hangup(transmission, EPOLL_CTL_MOD, EPOLLHUP);
    stream_end_input(&transmission->stream);
    transmission->ending = loop_now(transmission->loop);
    loop_wake(&transmission->news);
}
