/*
 * Keeps the writes of a TCP connection that its client has given up from landing after newer ones.
 *
 * Such a client connects again, repeats what was unanswered, and goes on. On a Unix socket the
 * server sees the old connection close first. Over TCP the close travels behind the old requests,
 * and the network can deliver those minutes later, so the old connection still looks alive. But the
 * new one has the same identity and export, and opened that later. So among such connections, none
 * may write once a newer one has. That is why TCP clients are not offered NBD_FLAG_CAN_MULTI_CONN.
 */
#include "daemon/nbd/private.h"

static bool is_same_client(const struct connection *a, const struct connection *b)
{
    return a->kind == PEER_KNOWN && a->transmission.offer.array == b->transmission.offer.array &&
           a->transmission.offer.index == b->transmission.offer.index &&
           !strcmp(identity_of(a), identity_of(b));
}

static void end_superseded(struct connection *connection)
{
    if (connection->transmission.cut)
        return;
    announce_superseded(connection);
    expel(connection);
}

/* An older connection that has only read may stay, until it tries to write. */
void fence_older_connections(struct transmission *transmission)
{
    struct connection *writer = CONTAINER_OF(transmission, struct connection, transmission);

    if (writer->superseded)
        end_superseded(writer);
    if (writer->has_written || transmission->cut)
        return;
    writer->has_written = true;
    for (struct connection *older = TAILQ_FIRST(&writer->server->connections); older != writer;
         older = TAILQ_NEXT(older, link)) {
        if (!is_same_client(older, writer))
            continue;
        older->superseded = true;
        if (older->has_written)
            end_superseded(older);
    }
}
