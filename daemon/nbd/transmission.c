#include "daemon/nbd/transmission.h"

#include "base/log.h"
#include "daemon/nbd/channel.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#define LEAST_PATIENCE SECOND
/* Bounds the work of one block status. The client asks again for the rest. */
#define MAX_EXTENT_LOOKUPS 256

_Static_assert(MAX_EXTENT_LOOKUPS <= SMALL_BYTES / EXTENT_BYTES, "the extents fit in `small`");

static void give_payload(const struct transmission *transmission, struct transfer *transfer)
{
    if (transfer->payload.data)
        payload_give(transmission->export, &transfer->payload);
    transfer->payload.data = NULL;
}

static void take_payload(const struct transmission *transmission, struct transfer *transfer)
{
    payload_take(transmission->export, transfer->request.offset, transfer->request.length,
                 &transfer->payload);
}

static int read_range(const struct transmission *transmission, struct transfer *transfer)
{
    struct payload payload;
    int result = export_read(transmission->export, transfer->request.offset,
                             transfer->request.length, &payload);

    if (result)
        return result;
    transfer->payload = payload;
    transfer->body = payload.data;
    transfer->body_bytes = payload.length;
    return 0;
}

static int write_range(const struct transmission *transmission, struct transfer *transfer)
{
    if (!transfer->payload.data) {
        take_payload(transmission, transfer);
        memcpy(transfer->payload.data, transfer->small, transfer->request.length);
    }
    return export_write(transmission->export, &transfer->payload);
}

/* Steps end on multiples of their size, so that only the range's own ends are parts of blocks. */
static int zero_range(const struct transmission *transmission, const struct nbd_request *request)
{
    uint64_t step = request_payload_bytes(request, &transmission->terms.limits);
    uint64_t end = request->offset + request->length;
    int result = 0;

    if (!step)
        return export_zero(transmission->export, request->offset, request->length);
    for (uint64_t at = request->offset, next; !result && at < end; at = next) {
        struct payload payload;

        next = end - at <= step ? end : round_down(at + step, step);
        payload_take(transmission->export, at, (uint32_t)(next - at), &payload);
        memset(payload.data, 0, payload.length);
        result = export_write(transmission->export, &payload);
        payload_give(transmission->export, &payload);
    }
    return result;
}

static int list_extents(const struct transmission *transmission, struct transfer *transfer)
{
    const struct nbd_request *request = &transfer->request;
    uint64_t done = 0, start = 0;
    size_t last = 0;
    bool was_hole = false;

    for (unsigned i = 0; i < MAX_EXTENT_LOOKUPS && done < request->length; i++) {
        uint64_t run;
        bool hole;
        int result = export_extent(transmission->export, request->offset + done,
                                   request->length - done, &run, &hole);

        if (result)
            return result;
        if (done && hole != was_hole) {
            if (request->flags & NBD_CMD_FLAG_REQ_ONE)
                break;
            last += EXTENT_BYTES;
            start = done;
        }
        done += run;
        was_hole = hole;
        extent_store(transfer->small + last, (uint32_t)(done - start), hole);
    }
    transfer->body = transfer->small;
    transfer->body_bytes = last + EXTENT_BYTES;
    return 0;
}

/* Every write that was answered is durable already, so a flush only says if the array is up. */
static int flush(const struct offer *offer)
{
    char name[sizeof offer->name];

    return export_name(offer->array, offer->index, name, sizeof name) ? 0 : -EIO;
}

static int perform(const struct transmission *transmission, struct transfer *transfer)
{
    const struct nbd_request *request = &transfer->request;

    switch (request->command) {
    case NBD_CMD_READ:
        return read_range(transmission, transfer);
    case NBD_CMD_WRITE:
        return write_range(transmission, transfer);
    case NBD_CMD_TRIM:
        return export_trim(transmission->export, request->offset, request->length);
    case NBD_CMD_WRITE_ZEROES:
        return zero_range(transmission, request);
    case NBD_CMD_BLOCK_STATUS:
        return list_extents(transmission, transfer);
    default:
        return flush(&transmission->offer);
    }
}

static int perform_patiently(const struct transmission *transmission, struct transfer *transfer)
{
    int result;

    while ((result = perform(transmission, transfer)) == -EIO && transmission->hold->count)
        loop_wait(transmission->loop, &transmission->hold->lifted, NEVER);
    return result;
}

/* Time spent waiting for room counts, or clients that stall would each hold it for a whole timeout
 * in turn. */
static int64_t client_deadline(struct transmission *transmission, const struct transfer *transfer)
{
    int64_t waited = transfer->payload.data ? transfer->payload.waited : 0;
    int64_t deadline =
        loop_now(transmission->loop) + MAX(transmission->patience - waited, LEAST_PATIENCE);

    transmission->next_check = MIN(transmission->next_check, deadline);
    return deadline;
}

static void answer(void *arg)
{
    struct transfer *transfer = arg;
    struct transmission *transmission = transfer->owner;
    struct nbd_request *request = &transfer->request;

    transfer->body_bytes = 0;
    if (!request->error)
        request->error = transmission->cut ? -ESHUTDOWN : perform_patiently(transmission, transfer);
    if (request->command == NBD_CMD_WRITE)
        give_payload(transmission, transfer);
    transfer->head_bytes =
        reply_head(transfer->head, request, &transmission->terms, transfer->body_bytes);
    channel_reply(transmission->channel, transfer, client_deadline(transmission, transfer));
    loop_wake(&transmission->news);
}

static void find_room(void *arg)
{
    struct transfer *transfer = arg;
    struct transmission *transmission = transfer->owner;

    take_payload(transmission, transfer);
    channel_fill(transmission->channel, transfer, client_deadline(transmission, transfer));
    loop_wake(&transmission->news);
}

static void dispatch(struct transmission *transmission, struct transfer *transfer)
{
    transfer->owner = transmission;
    if (transfer->stage == TRANSFER_SETTLED) {
        give_payload(transmission, transfer);
        channel_release(transmission->channel, transfer);
    } else {
        loop_spawn(transmission->loop, transfer->stage == TRANSFER_UNREAD ? find_room : answer,
                   transfer);
    }
}

static void log_cut(const struct transmission *transmission, const char *cause)
{
    log_line(LOG_WARNING, "export %s: disconnected a client: %s", transmission->offer.name, cause);
}

static void abandon(struct transmission *transmission)
{
    transmission->cut = true;
    export_abandon(transmission->export);
}

/* A client that gives up on a connection sends its requests again on another, and goes on from
 * there. The old ones may still be unread, so the end of their stream is seen too late. But the
 * kernel flags a hang-up within the client's close(), and therefore before any later request was
 * sent: asking for the flags before a request begins keeps the two in order. */
static void abandon_closed_connections(int hangups)
{
    for (struct epoll_event event; epoll_wait(hangups, &event, 1, 0) == 1;)
        abandon(event.data.ptr);
}

/* Time runs for each payload and reply as a whole, so a trickle of bytes does not extend it. */
static void check_client(struct transmission *transmission)
{
    int64_t now = loop_now(transmission->loop);

    if (now < transmission->next_check)
        return;
    transmission->next_check = channel_deadline(transmission->channel);
    if (transmission->next_check > now)
        return;
    if (!transmission->cut)
        log_cut(transmission, "it stopped in the middle of a write, or does not take its replies");
    shutdown(transmission->fd, SHUT_RDWR);
    abandon(transmission);
    transmission->next_check = NEVER;
}

static void serve_requests(struct transmission *transmission)
{
    struct channel *channel = channel_new(transmission->loop, transmission->fd,
                                          &transmission->terms, &transmission->news);

    if (!channel) {
        log_cut(transmission, strerror(errno));
        return;
    }
    transmission->channel = channel;
    while (!channel_is_over(channel)) {
        loop_wait(transmission->loop, &transmission->news, transmission->next_check);
        abandon_closed_connections(transmission->hangups);
        for (struct transfer *transfer; (transfer = channel_next(channel));)
            dispatch(transmission, transfer);
        channel_push(channel);
        check_client(transmission);
    }

    transmission->channel = NULL;

    const char *breach = channel_free(channel);

    if (breach)
        log_cut(transmission, breach);
}

void transmission_run(struct transmission *transmission)
{
    struct epoll_event event = {.events = EPOLLHUP | EPOLLONESHOT, .data.ptr = transmission};

    if (epoll_ctl(transmission->hangups, EPOLL_CTL_ADD, transmission->fd, &event)) {
        log_cut(transmission, strerror(errno));
        return;
    }
    serve_requests(transmission);
    epoll_ctl(transmission->hangups, EPOLL_CTL_DEL, transmission->fd, NULL);
}

void transmission_end(struct transmission *transmission)
{
    shutdown(transmission->fd, SHUT_RD);
    transmission->patience = LEAST_PATIENCE;
    transmission->next_check = 0;
    if (transmission->channel)
        channel_hurry(transmission->channel, loop_now(transmission->loop) + LEAST_PATIENCE);
    loop_wake(&transmission->news);
}
