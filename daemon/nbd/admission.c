/* The limits on connections, and who makes way when one is reached. */
#include "daemon/nbd/private.h"

#include "runtime/log.h"

#define MAX_LOCAL 128
#define MAX_STRANGERS 64
#define MAX_KNOWN 128
#define MAX_OF_IDENTITY 32

static bool is_of(const struct connection *connection, enum peer_kind kind, const char *identity)
{
    return !connection->dismissed && connection->kind == kind &&
           (!identity || !strcmp(identity_of(connection), identity));
}

/* When full, the oldest that has not chosen an export makes way. A NULL identity means any. */
static bool make_room(const struct nbd_server *server, enum peer_kind kind, const char *identity,
                      unsigned limit)
{
    struct connection *connection, *undecided = NULL;
    unsigned count = 0;

    TAILQ_FOREACH (connection, &server->connections, link) {
        if (!is_of(connection, kind, identity))
            continue;
        count++;
        if (!undecided && !connection->transmission.export)
            undecided = connection;
    }
    if (count < limit)
        return true;
    if (undecided)
        dismiss(undecided);
    return undecided != NULL;
}

/* One from the network that has the most makes way, so a flood from one place displaces only
 * itself. Among equals it is one that has not begun TLS, and then the oldest. */
static void make_room_for_stranger(const struct nbd_server *server)
{
    struct connection *strangers[MAX_STRANGERS], *connection, *chosen = NULL;
    unsigned count = 0, most = 0;

    TAILQ_FOREACH (connection, &server->connections, link) {
        if (!is_of(connection, PEER_STRANGER, NULL))
            continue;
        assert(count < MAX_STRANGERS);
        strangers[count++] = connection;
    }
    if (count < MAX_STRANGERS)
        return;
    for (unsigned i = 0; i < count; i++) {
        unsigned alike = !strangers[i]->transmission.stream.tls + 2;

        for (unsigned later = i + 1; later < count; later++)
            alike += 2 * tcp_same_network(&strangers[i]->address, &strangers[later]->address);
        chosen = alike > most ? strangers[i] : chosen;
        most = MAX(most, alike);
    }
    announce_refusal(chosen, REFUSAL_CROWDED, "too many handshakes are in progress");
    dismiss(chosen);
}

bool admit_newcomer(struct nbd_server *server, enum peer_kind kind)
{
    if (kind == PEER_STRANGER) {
        make_room_for_stranger(server);
        return true;
    }
    if (make_room(server, PEER_LOCAL, NULL, MAX_LOCAL))
        return true;
    log_line(LOG_WARNING, "refused an NBD client: %d are connected", MAX_LOCAL);
    return false;
}

bool admit_identity(struct nbd_server *server, const char *identity)
{
    return make_room(server, PEER_KNOWN, identity, MAX_OF_IDENTITY) &&
           make_room(server, PEER_KNOWN, NULL, MAX_KNOWN);
}
