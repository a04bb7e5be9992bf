/* What the operator hears of TCP connections: in the log, by events, and in replies. */
#include "daemon/nbd/report.h"

#include "daemon/hook.h"
#include "daemon/nbd/private.h"
#include "daemon/text/text.h"
#include "membership/array.h"
#include "runtime/log.h"

#include <strings.h>

/* Strangers decide how many refusals there are. So each kind raises one event in a period, and
 * takes only so many lines of the log. */
#define REFUSAL_PERIOD (60 * SECOND)
#define LINES_A_PERIOD 10

static const char *const refusal_names[REFUSAL_KINDS] = {
    [REFUSAL_NO_TLS] = "no_tls", [REFUSAL_TLS] = "tls",         [REFUSAL_KEY] = "key",
    [REFUSAL_EXPORT] = "export", [REFUSAL_TIMEOUT] = "timeout", [REFUSAL_CROWDED] = "crowded",
};

struct sentence {
    char text[512];
};

/* "WHAT IDENTITY at ADDRESS: CAUSE", with as much of the identity as is known. */
static struct sentence describe(const struct connection *connection, const char *what,
                                const char *cause)
{
    const struct tls *tls = connection->transmission.stream.tls;
    const char *claim = connection->kind == PEER_STRANGER && tls ? tls_claim(tls) : NULL;
    struct sentence sentence;

    snprintf(sentence.text, sizeof sentence.text, "%s %s%s at %s: %s", what,
             claim ? "a peer that claims to be " : "",
             connection->kind == PEER_KNOWN ? identity_of(connection) : claim ?: "a peer",
             tcp_text(&connection->address).text, cause);
    return sentence;
}

/* NULL until it has chosen an export. */
static const char *array_of(const struct connection *connection)
{
    const struct transmission *transmission = &connection->transmission;

    return transmission->export ? supervisor_array(transmission->offer.array)->spec.name : NULL;
}

static void run_hook(const struct connection *connection, const char *event, const char *text)
{
    const char *program = connection->server->config->on_event;
    const char *identity = connection->kind == PEER_KNOWN ? identity_of(connection) : NULL;

    if (program)
        hook_run(&(struct hook_call){program, event, array_of(connection), identity, text,
                                     HOOK_TIME_LIMIT});
}

void announce_attached(const struct connection *connection, bool attached)
{
    log_line(LOG_INFO, "export %s: %s at %s has %s", connection->transmission.offer.name,
             identity_of(connection), tcp_text(&connection->address).text,
             attached ? "attached" : "detached");
}

void announce_superseded(const struct connection *connection)
{
    struct sentence sentence = describe(connection, "disconnected",
                                        "a newer connection of that identity writes to the export");

    connection->server->superseded++;
    log_line(LOG_WARNING, "export %s: %s", connection->transmission.offer.name, sentence.text);
}

void announce_refusal(const struct connection *connection, enum refusal refusal, const char *cause)
{
    struct refusals *refusals = &connection->server->refusals[refusal];
    int64_t now = loop_now(connection->server->loop);

    if (now >= refusals->period_end) {
        refusals->period_end = now + REFUSAL_PERIOD;
        refusals->in_period = 0;
    }
    refusals->total++;
    if (++refusals->in_period > LINES_A_PERIOD)
        return;

    struct sentence sentence = describe(connection, "refused", cause);

    log_line(LOG_WARNING, "%s%s", sentence.text,
             refusals->in_period == LINES_A_PERIOD ? "; for now, more of these are only counted"
                                                   : "");
    if (refusals->in_period == 1)
        run_hook(connection, "client-refused", sentence.text);
}

void announce_revocation(const struct connection *connection, const char *cause, bool raise_event)
{
    struct sentence sentence = describe(connection, "disconnected", cause);

    connection->server->revoked++;
    log_line(LOG_WARNING, "%s", sentence.text);
    if (raise_event)
        run_hook(connection, "client-revoked", sentence.text);
}

static const struct connection *first_connection(const struct nbd_server *server)
{
    return server ? TAILQ_FIRST(&server->connections) : NULL;
}

static bool is_attached(const struct connection *connection, const char *array)
{
    return connection->kind == PEER_KNOWN && !connection->dismissed && array_of(connection) &&
           !strcasecmp(array_of(connection), array);
}

json_t *attached_json(const struct nbd_server *server, const char *array)
{
    json_t *list = json_array();

    for (const struct connection *c = first_connection(server); c; c = TAILQ_NEXT(c, link))
        if (is_attached(c, array))
            json_array_append_new(list, json_pack("{ss ss so sI}", "identity", identity_of(c),
                                                  "address", tcp_text(&c->address).text, "export",
                                                  text_json(c->transmission.offer.name), "since",
                                                  (json_int_t)(c->since / SECOND)));
    return list;
}

static json_t *counts_json(const struct nbd_server *server, const struct array_config *array)
{
    json_t *counts = json_object();

    for (unsigned i = 0; i < array->client_count; i++) {
        json_int_t count = 0;

        for (const struct connection *c = first_connection(server); c; c = TAILQ_NEXT(c, link))
            count += is_attached(c, array->spec.name) && !strcmp(identity_of(c), array->clients[i]);
        json_object_set_new(counts, array->clients[i], json_integer(count));
    }
    return counts;
}

json_t *tcp_json(const struct nbd_server *server, const struct config *config)
{
    json_t *refused = json_object(), *connections = json_object();
    json_int_t handshakes = 0;

    for (const struct connection *c = first_connection(server); c; c = TAILQ_NEXT(c, link))
        handshakes += c->kind != PEER_LOCAL && !c->dismissed && !c->transmission.export;
    for (unsigned i = 0; i < REFUSAL_KINDS; i++)
        json_object_set_new(refused, refusal_names[i],
                            json_integer(server ? (json_int_t)server->refusals[i].total : 0));
    for (unsigned i = 0; i < config->array_count; i++)
        json_object_set_new(connections, config->arrays[i].spec.name,
                            counts_json(server, &config->arrays[i]));
    return json_pack("{so so sI so sI sI}", "listen", listen_json(config), "connections",
                     connections, "handshakes", handshakes, "refused", refused, "revoked",
                     (json_int_t)(server ? server->revoked : 0), "superseded",
                     (json_int_t)(server ? server->superseded : 0));
}

json_t *listen_json(const struct config *config)
{
    json_t *list = json_array();

    for (unsigned i = 0; i < config->listen_count; i++)
        json_array_append_new(list, json_string(tcp_text(&config->listen[i]).text));
    return list;
}

json_t *allowed_json(const struct config *config, const struct array_config *array)
{
    json_t *list = json_array();

    for (unsigned i = 0; i < array->client_count; i++) {
        const char *identity = array->clients[i];

        json_array_append_new(
            list, json_pack("{ss sb}", "identity", identity, "has_key",
                            keys_find(&config->keys, identity, strlen(identity)) != NULL));
    }
    return list;
}
