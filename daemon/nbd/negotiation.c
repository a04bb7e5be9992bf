/* Carries a connection's handshake out: its bytes, its deadline, TLS, and what it is offered. */
#include "daemon/nbd/channel.h"
#include "daemon/nbd/private.h"
#include "volume/volume.h"

#include "membership/array.h"

#include <errno.h>
#include <poll.h>

/* Bounds the share of the loop's thread that strangers' key exchanges can take. Pausing between
 * accepts instead would let one host fill the kernel's queue, where no limit tells hosts apart. */
#define EXCHANGE_PAUSE (2 * MILLISECOND)
#define PAUSE_POLL (10 * MILLISECOND)

/* True only until the caller waits. The caller frees the list. */
static struct offers list_offers(const struct connection *connection)
{
    struct offers offers = {0};
    const struct offered *offered;

    TAILQ_FOREACH (offered, &connection->server->arrays, link) {
        struct offer offer = {.array = offered->array};

        if (!may_use(connection, offer.array))
            continue;
        for (; offer.index < export_count(supervisor_volume(offer.array)); offer.index++) {
            if (!export_name(supervisor_volume(offer.array), offer.index, offer.name,
                             sizeof offer.name))
                continue;

            struct export *export = export_open(supervisor_volume(offer.array), offer.index);

            offer.limits = *export_limits(export);
            export_close(export);
            memcpy(offer.uuid, supervisor_array(offer.array)->label->uuid, UUID_BYTES);
            offer.lineage = supervisor_array(offer.array)->view->lineage;
            offers.list = must(reallocarray(offers.list, offers.count + 1, sizeof offer));
            offers.list[offers.count++] = offer;
        }
    }
    return offers;
}

/* The exports of an array that is changing its shape, or that a reload is starting anew, are not
 * gone, and will be back in a moment. */
static bool is_any_paused(const struct connection *connection)
{
    const struct offered *offered;

    TAILQ_FOREACH (offered, &connection->server->arrays, link) {
        const struct volume *volume = supervisor_volume(offered->array);

        if (exports_are_paused(volume) || (offered->hold.count && !volume->started))
            return true;
    }
    return false;
}

static bool is_late(const struct connection *connection)
{
    return loop_now(connection->server->loop) >= connection->deadline;
}

/* Comes before every call on the stream, so that a flood of options cannot keep the loop to itself.
 * False if the handshake is to end. */
static bool await_turn(const struct connection *connection, short event)
{
    const struct stream *stream = &connection->transmission.stream;
    struct loop *loop = connection->server->loop;

    if (event == POLLIN && stream_has_input(stream))
        loop_yield(loop);
    else
        loop_wait_fd(loop, stream->fd, event, NULL, connection->deadline);
    return !connection->dismissed && !is_late(connection);
}

/* Sends (POLLOUT) or receives (POLLIN) a part of the handshake. It never reads ahead, so what a
 * peer sends after NBD_OPT_STARTTLS can reach only TLS. */
static bool converse(const struct connection *connection, short direction, void *bytes,
                     size_t length)
{
    const struct stream *stream = &connection->transmission.stream;

    for (size_t done = 0; done < length;) {
        struct iovec rest = {(char *)bytes + done, length - done};

        if (!await_turn(connection, direction))
            return false;

        ssize_t moved = direction == POLLIN ? stream_receive(stream, rest.iov_base, rest.iov_len)
                                            : stream_send(stream, &rest, 1);

        if (moved < 0 ? errno != EAGAIN : !moved && direction == POLLIN)
            return false;
        done += (size_t)MAX(moved, 0);
    }
    return true;
}

static void refuse(struct connection *connection, enum refusal refusal, const char *cause)
{
    announce_refusal(connection, refusal, cause);
    dismiss(connection);
}

/* Makes a stranger known, or returns false. */
static bool start_tls(struct connection *connection)
{
    struct stream *stream = &connection->transmission.stream;
    const char *cause = NULL;
    int wanted = POLLIN;
    struct nbd_server *server = connection->server;

    while (loop_now(server->loop) < server->next_exchange) {
        loop_wait(server->loop, NULL, server->next_exchange);
        if (connection->dismissed || is_late(connection))
            return false;
    }
    server->next_exchange = loop_now(server->loop) + EXCHANGE_PAUSE;
    stream->tls = tls_new(stream->fd, &connection->server->config->keys, &cause);
    if (!stream->tls) {
        refuse(connection, REFUSAL_TLS, cause);
        return false;
    }
    while (wanted > 0) {
        if (!await_turn(connection, (short)wanted))
            return false;
        wanted = tls_shake_hands(stream->tls, &cause);
    }
    if (wanted && !tls_claim(stream->tls))
        refuse(connection, REFUSAL_TLS, cause);
    else if (wanted)
        refuse(connection, REFUSAL_KEY,
               tls_key(stream->tls) ? "it did not prove that identity's key"
                                    : "tls_psk has no such identity");
    else if (!admit_identity(connection->server, tls_key(stream->tls)->identity))
        refuse(connection, REFUSAL_CROWDED, "too many clients are connected");
    else
        connection->kind = PEER_KNOWN;
    return connection->kind == PEER_KNOWN;
}

/* A client may use the size that one handshake has told it on the connections that it has already.
 */
static void lengthen_others(const struct connection *connection)
{
    const struct offer *offer = &connection->transmission.offer;
    struct connection *other;

    TAILQ_FOREACH (other, &connection->server->connections, link) {
        struct transmission *older = &other->transmission;

        if (older->offer.array != offer->array || older->offer.index != offer->index ||
            older->terms.limits.size >= offer->limits.size)
            continue;
        older->terms.limits.size = offer->limits.size;
        if (older->channel)
            channel_lengthen(older->channel, offer->limits.size);
    }
}

static void step(struct connection *connection, struct handshake *handshake, const uint8_t *bytes,
                 FILE *out)
{
    struct transmission *transmission = &connection->transmission;
    struct offers offers = list_offers(connection);

    handshake_step(handshake, bytes, &offers, out);
    free(offers.list);
    if (handshake->phase != HANDSHAKE_AGREED)
        return;
    transmission->offer = handshake->chosen;
    transmission->terms = handshake->terms;
    transmission->export =
        export_open(supervisor_volume(handshake->chosen.array), handshake->chosen.index);
    transmission->hold = &find_offered(connection->server, handshake->chosen.array)->hold;
    lengthen_others(connection);
    /* fence.c goes by this order, and cannot mark a connection that has no export yet. */
    TAILQ_REMOVE(&connection->server->connections, connection, link);
    TAILQ_INSERT_TAIL(&connection->server->connections, connection, link);
}

/* Returns whether all that the handshake had to say was sent. */
static bool exchange_options(struct connection *connection, struct handshake *handshake)
{
    uint8_t bytes[MAX_OPTION_BYTES];
    char *reply;
    size_t reply_bytes;
    FILE *out = must(open_memstream(&reply, &reply_bytes));
    bool sent;

    handshake_begin(handshake, connection->kind != PEER_LOCAL, out);
    for (;;) {
        sent = !fflush(out) && converse(connection, POLLOUT, reply, reply_bytes);
        if (sent && handshake->phase == HANDSHAKE_STARTTLS && start_tls(connection))
            handshake_secure(handshake);
        if (!sent || !handshake_wants_bytes(handshake) ||
            !converse(connection, POLLIN, bytes, handshake->wanted))
            break;
        rewind(out);
        while (is_any_paused(connection) && !connection->dismissed && !is_late(connection))
            loop_wait(connection->server->loop, NULL,
                      loop_now(connection->server->loop) + PAUSE_POLL);
        step(connection, handshake, bytes, out);
    }
    fclose(out);
    free(reply);
    return sent;
}

/* A peer that leaves by itself, as after a list or a check that the port is open, is no refusal. */
static void explain_failure(const struct connection *connection, const struct handshake *handshake)
{
    if (handshake->export_refused)
        announce_refusal(
            connection, REFUSAL_EXPORT,
            "it asked for an export that is not there, or whose clients do not list it");
    else if (is_late(connection))
        announce_refusal(connection, REFUSAL_TIMEOUT, "its handshake took too long");
    else if (handshake->refused_in_clear)
        announce_refusal(connection, REFUSAL_NO_TLS, "it did not start TLS");
}

bool negotiate(struct connection *connection)
{
    struct handshake handshake;
    bool agreed = exchange_options(connection, &handshake) && handshake.phase == HANDSHAKE_AGREED;

    if (!agreed && connection->kind != PEER_LOCAL && !connection->dismissed)
        explain_failure(connection, &handshake);
    return agreed;
}
