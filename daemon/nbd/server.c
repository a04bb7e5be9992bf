#include "daemon/nbd/server.h"

#include "daemon/nbd/private.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define MIN_PATIENCE (5 * SECOND)
#define SEND_BUFFER_BYTES (1 << 20)
#define MAX_TCP_HANDSHAKE_TIME (10 * SECOND)
#define LINGER_TIME SECOND
#define LINGER_TICK (5 * MILLISECOND)

struct offered *find_offered(const struct nbd_server *server, const struct supervisor *array)
{
    struct offered *offered = TAILQ_FIRST(&server->arrays);

    while (offered && offered->array != array)
        offered = TAILQ_NEXT(offered, link);
    return offered;
}

/* Closing a TCP socket with unread requests resets it, which discards replies that are on their
 * way. So those get a moment to arrive. A wake means that the connection has broken. */
static void take_leave(const struct connection *connection)
{
    const struct stream *stream = &connection->transmission.stream;
    struct loop *loop = connection->server->loop;
    int64_t deadline = loop_now(loop) + LINGER_TIME;

    tls_say_goodbye(stream->tls);
    while (!tcp_is_delivered(stream->fd) && loop_now(loop) < deadline &&
           !loop_wait_fd(loop, stream->fd, 0, NULL, loop_now(loop) + LINGER_TICK))
        ;
}

static void serve_over_tcp(struct connection *connection)
{
    connection->transmission.before_write = fence_older_connections;
    announce_attached(connection, true);
    transmission_run(&connection->transmission);
    announce_attached(connection, false);
}

static void serve(void *arg)
{
    struct connection *connection = arg;
    struct transmission *transmission = &connection->transmission;
    struct nbd_server *server = connection->server;
    bool agreed = negotiate(connection);

    if (agreed && connection->kind == PEER_LOCAL)
        transmission_run(transmission);
    else if (agreed)
        serve_over_tcp(connection);
    connection->dismissed = true;
    if (connection->kind == PEER_KNOWN)
        take_leave(connection);
    if (transmission->export)
        export_close(transmission->export);
    if (transmission->stream.tls)
        tls_free(transmission->stream.tls);
    close(transmission->stream.fd);
    TAILQ_REMOVE(&server->connections, connection, link);
    free(connection);
    loop_wake(&server->fiber_ended);
}

void dismiss(struct connection *connection)
{
    if (connection->dismissed)
        return;
    connection->dismissed = true;
    if (connection->transmission.channel)
        transmission_end(&connection->transmission);
    else
        shutdown(connection->transmission.stream.fd, SHUT_RDWR);
}

void expel(struct connection *connection)
{
    dismiss(connection);
    if (connection->transmission.export)
        transmission_cut(&connection->transmission);
}

static void admit(struct nbd_server *server, int fd, enum peer_kind kind)
{
    union tcp_address address = {0};
    bool local = kind == PEER_LOCAL;

    if ((!local && !tcp_adopt(fd, server->patience, &address)) || !admit_newcomer(server, kind)) {
        close(fd);
        return;
    }

    struct connection *connection = NEW(struct connection, 1);

    /* TCP sizes its buffer by itself. */
    if (local)
        setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){SEND_BUFFER_BYTES}, sizeof(int));
    *connection = (struct connection){
        .server = server,
        .kind = kind,
        .address = address,
        .transmission = {.loop = server->loop,
                         .stream.fd = fd,
                         .hangups = server->hangups,
                         .patience = server->patience},
        .deadline = loop_now(server->loop) +
                    MIN(server->patience, local ? UNTIMED : MAX_TCP_HANDSHAKE_TIME),
        .since = loop_wall(server->loop),
    };
    TAILQ_INSERT_TAIL(&server->connections, connection, link);
    loop_spawn(server->loop, serve, connection);
}

static void accept_connections(void *arg)
{
    const struct acceptor *acceptor = arg;
    struct nbd_server *server = acceptor->server;

    while (!server->closed) {
        int fd = listener_accept(server->loop, acceptor->fd, &server->closing);

        if (fd >= 0)
            admit(server, fd, acceptor->kind);
    }
    server->accepting--;
    loop_wake(&server->fiber_ended);
}

/* Those of one array, or with NULL all. Returns whether any is still there. */
static bool dismiss_connections(const struct nbd_server *server, const struct supervisor *array)
{
    struct connection *connection;
    bool found = false;

    TAILQ_FOREACH (connection, &server->connections, link) {
        if (!array || connection->transmission.offer.array == array) {
            dismiss(connection);
            found = true;
        }
    }
    return found;
}

static int listen_on_tcp(struct nbd_server *server, struct error *error)
{
    for (unsigned i = 0; i < server->config->listen_count; i++) {
        int fd = tcp_listen(&server->config->listen[i], error);

        if (fd < 0)
            return -1;
        server->acceptors[server->acceptor_count++] = (struct acceptor){server, fd, PEER_STRANGER};
    }
    return 0;
}

struct nbd_server *nbd_server_new(struct loop *loop, const struct config *config,
                                  struct error *error)
{
    struct nbd_server *server = NEW(struct nbd_server, 1);

    server->hangups = epoll_create1(EPOLL_CLOEXEC);
    if (server->hangups < 0) {
        error_fail(error, "cannot watch NBD connections: %s", strerror(errno));
        free(server);
        return NULL;
    }
    if (listener_open(&server->listener, "nbd", config->nbd, error)) {
        close(server->hangups);
        free(server);
        return NULL;
    }
    server->loop = loop;
    server->config = config;
    server->patience = MAX(config->compute.timeout, MIN_PATIENCE);
    server->acceptors[server->acceptor_count++] =
        (struct acceptor){server, server->listener.fd, PEER_LOCAL};
    TAILQ_INIT(&server->arrays);
    TAILQ_INIT(&server->connections);
    if (!listen_on_tcp(server, error))
        return server;
    nbd_server_free(server);
    return NULL;
}

void nbd_server_start(struct nbd_server *server)
{
    server->accepting = server->acceptor_count;
    for (unsigned i = 0; i < server->acceptor_count; i++)
        loop_spawn(server->loop, accept_connections, &server->acceptors[i]);
}

void nbd_server_free(struct nbd_server *server)
{
    server->closed = true;
    loop_wake(&server->closing);
    while (dismiss_connections(server, NULL) || server->accepting)
        loop_wait(server->loop, &server->fiber_ended, NEVER);
    for (unsigned i = 1; i < server->acceptor_count; i++)
        close(server->acceptors[i].fd);
    listener_close(&server->listener);
    close(server->hangups);
    for (struct offered *offered = TAILQ_FIRST(&server->arrays), *next; offered; offered = next) {
        next = TAILQ_NEXT(offered, link);
        free(offered);
    }
    free(server);
}

void nbd_server_offer(struct nbd_server *server, struct supervisor *array)
{
    if (find_offered(server, array))
        return;

    struct offered *offered = NEW(struct offered, 1);

    offered->array = array;
    TAILQ_INSERT_TAIL(&server->arrays, offered, link);
}

void nbd_server_withdraw(struct nbd_server *server, const struct supervisor *array)
{
    struct offered *offered = find_offered(server, array);

    if (!offered)
        return;
    TAILQ_REMOVE(&server->arrays, offered, link);
    offered->hold.count = 0;
    loop_wake(&offered->hold.lifted);
    while (dismiss_connections(server, array))
        loop_wait(server->loop, &server->fiber_ended, NEVER);
    free(offered);
}

void nbd_server_announce(struct nbd_server *server)
{
    futimens(server->listener.lock, NULL);
}

void nbd_server_hold(struct nbd_server *server, const struct supervisor *array)
{
    struct offered *offered = find_offered(server, array);

    if (offered)
        offered->hold.count++;
}

void nbd_server_lift(struct nbd_server *server, const struct supervisor *array)
{
    struct offered *offered = find_offered(server, array);

    if (offered && offered->hold.count && !--offered->hold.count)
        loop_wake(&offered->hold.lifted);
}
