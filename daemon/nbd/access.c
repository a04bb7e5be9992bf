/* Which arrays a connection may use, and the end of those that a reload no longer allows. */
#include "daemon/nbd/private.h"

#include "membership/array.h"

bool may_use(const struct connection *connection, const struct supervisor *array)
{
    if (connection->kind != PEER_KNOWN)
        return connection->kind == PEER_LOCAL;

    const struct array_config *section =
        config_array(connection->server->config, supervisor_array(array)->spec.name);

    for (unsigned i = 0; section && i < section->client_count; i++)
        if (!strcmp(section->clients[i], identity_of(connection)))
            return true;
    return false;
}

/* Why it must go, or NULL. A stranger has a key too, between naming it and proving it. */
static const char *revocation_of(const struct connection *connection)
{
    const struct transmission *transmission = &connection->transmission;
    const struct key *key = transmission->stream.tls ? tls_key(transmission->stream.tls) : NULL;

    if (!key || transmission->cut)
        return NULL;
    if (!keys_include(&connection->server->config->keys, key))
        return "its key was removed or changed";
    if (transmission->export && !may_use(connection, transmission->offer.array))
        return "it is no longer among the array's clients";
    return NULL;
}

/* A client with several connections to an array makes one event. */
static bool is_last_of_client(const struct connection *connection)
{
    for (const struct connection *later = TAILQ_NEXT(connection, link); later;
         later = TAILQ_NEXT(later, link))
        if (later->kind == PEER_KNOWN && revocation_of(later) &&
            later->transmission.offer.array == connection->transmission.offer.array &&
            !strcmp(identity_of(later), identity_of(connection)))
            return false;
    return true;
}

void nbd_server_revoke(struct nbd_server *server)
{
    struct connection *connection;

    TAILQ_FOREACH (connection, &server->connections, link) {
        const char *cause = revocation_of(connection);

        if (!cause)
            continue;
        if (connection->kind == PEER_KNOWN)
            announce_revocation(connection, cause, is_last_of_client(connection));
        expel(connection);
    }
}
