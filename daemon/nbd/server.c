#include "daemon/nbd/server.h"

#include "daemon/nbd/transmission.h"
#include "daemon/socket.h"
#include "membership/array.h"
#include "runtime/log.h"
#include "runtime/util.h"

#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_CONNECTIONS 128
#define MIN_PATIENCE (5 * SECOND)
#define SEND_BUFFER_BYTES (4 << 20)

struct offered {
    struct supervisor *array;
    struct hold hold;
    TAILQ_ENTRY(offered) link;
};

/* Owned by its fiber. */
struct connection {
    struct nbd_server *server;
    struct transmission transmission; /* has no export until the handshake chooses one */
    int64_t deadline;                 /* of the handshake */
    bool dismissed;
    TAILQ_ENTRY(connection) link;
};

struct nbd_server {
    struct loop *loop;
    int64_t patience;
    struct listener listener;
    int hangups; /* transmission.h */
    bool accepting, closed;
    TAILQ_HEAD(, offered) arrays;
    TAILQ_HEAD(, connection) connections; /* oldest first */
    struct waiters acceptor, fiber_ended;
};

static struct offered *find_array(const struct nbd_server *server, const struct supervisor *array)
{
    struct offered *offered = TAILQ_FIRST(&server->arrays);

    while (offered && offered->array != array)
        offered = TAILQ_NEXT(offered, link);
    return offered;
}

/* True only until the caller waits. The caller frees the list. */
static struct offers list_offers(const struct nbd_server *server)
{
    struct offers offers = {0};
    const struct offered *offered;

    TAILQ_FOREACH (offered, &server->arrays, link) {
        struct offer offer = {.array = offered->array};

        for (; export_name(supervisor_volume(offer.array), offer.index, offer.name,
                           sizeof offer.name);
             offer.index++) {
            struct export *export = export_open(supervisor_volume(offer.array), offer.index);

            offer.limits = *export_limits(export);
            export_close(export);
            memcpy(offer.uuid, supervisor_array(offer.array)->label->uuid, UUID_BYTES);
            offers.list = must(reallocarray(offers.list, offers.count + 1, sizeof offer));
            offers.list[offers.count++] = offer;
        }
    }
    return offers;
}

/* Sends (POLLOUT) or receives (POLLIN) a part of the handshake. It waits before every call, so that
 * a flood of options cannot keep the loop to itself. */
static bool converse(struct connection *connection, short direction, void *bytes, size_t length)
{
    struct loop *loop = connection->server->loop;
    int fd = connection->transmission.fd;

    for (size_t done = 0; done < length;) {
        char *at = (char *)bytes + done;

        loop_wait_fd(loop, fd, direction, NULL, connection->deadline);
        if (connection->dismissed || loop_now(loop) >= connection->deadline)
            return false;

        ssize_t moved = direction == POLLIN
                            ? recv(fd, at, length - done, MSG_DONTWAIT)
                            : send(fd, at, length - done, MSG_DONTWAIT | MSG_NOSIGNAL);

        if (moved > 0)
            done += (size_t)moved;
        else if (!moved || errno != EAGAIN)
            return false;
    }
    return true;
}

static void step(struct connection *connection, struct handshake *handshake, const uint8_t *bytes,
                 FILE *out)
{
    struct transmission *transmission = &connection->transmission;
    struct offers offers = list_offers(connection->server);

    handshake_step(handshake, bytes, &offers, out);
    free(offers.list);
    if (handshake->phase != HANDSHAKE_AGREED)
        return;
    transmission->offer = handshake->chosen;
    transmission->terms = handshake->terms;
    transmission->export =
        export_open(supervisor_volume(handshake->chosen.array), handshake->chosen.index);
    transmission->hold = &find_array(connection->server, handshake->chosen.array)->hold;
}

static bool shake_hands(struct connection *connection)
{
    struct handshake handshake;
    uint8_t bytes[MAX_OPTION_BYTES];
    char *reply;
    size_t reply_bytes;
    FILE *out = must(open_memstream(&reply, &reply_bytes));
    bool sent;

    handshake_begin(&handshake, out);
    for (;;) {
        sent = !fflush(out) && converse(connection, POLLOUT, reply, reply_bytes);
        if (!sent || handshake_is_over(&handshake) ||
            !converse(connection, POLLIN, bytes, handshake.wanted))
            break;
        rewind(out);
        step(connection, &handshake, bytes, out);
    }
    fclose(out);
    free(reply);
    return sent && handshake.phase == HANDSHAKE_AGREED;
}

static void serve(void *arg)
{
    struct connection *connection = arg;
    struct nbd_server *server = connection->server;

    if (shake_hands(connection))
        transmission_run(&connection->transmission);
    if (connection->transmission.export)
        export_close(connection->transmission.export);
    close(connection->transmission.fd);
    TAILQ_REMOVE(&server->connections, connection, link);
    free(connection);
    loop_wake(&server->fiber_ended);
}

static void dismiss(struct connection *connection)
{
    if (connection->dismissed)
        return;
    connection->dismissed = true;
    if (connection->transmission.channel)
        transmission_end(&connection->transmission);
    else
        shutdown(connection->transmission.fd, SHUT_RDWR);
}

/* When full, the oldest client that has not chosen an export makes way. */
static bool make_room(const struct nbd_server *server)
{
    struct connection *connection, *undecided = NULL;
    unsigned count = 0;

    TAILQ_FOREACH (connection, &server->connections, link) {
        count += !connection->dismissed;
        if (!undecided && !connection->dismissed && !connection->transmission.export)
            undecided = connection;
    }
    if (count < MAX_CONNECTIONS)
        return true;
    if (undecided)
        dismiss(undecided);
    return undecided != NULL;
}

static void admit(struct nbd_server *server, int fd)
{
    if (!make_room(server)) {
        log_line(LOG_WARNING, "refused an NBD client: %d are connected", MAX_CONNECTIONS);
        close(fd);
        return;
    }

    struct connection *connection = NEW(struct connection, 1);

    setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){SEND_BUFFER_BYTES}, sizeof(int));
    *connection = (struct connection){
        .server = server,
        .transmission = {.loop = server->loop,
                         .fd = fd,
                         .hangups = server->hangups,
                         .patience = server->patience},
        .deadline = loop_now(server->loop) + server->patience,
    };
    TAILQ_INSERT_TAIL(&server->connections, connection, link);
    loop_spawn(server->loop, serve, connection);
}

static void accept_connections(void *arg)
{
    struct nbd_server *server = arg;

    while (!server->closed) {
        int fd = listener_accept(server->loop, server->listener.fd, &server->acceptor);

        if (fd >= 0)
            admit(server, fd);
    }
    server->accepting = false;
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

struct nbd_server *nbd_server_new(struct loop *loop, const char *path, int64_t timeout,
                                  struct error *error)
{
    struct nbd_server *server = NEW(struct nbd_server, 1);

    server->hangups = epoll_create1(EPOLL_CLOEXEC);
    if (server->hangups < 0) {
        error_fail(error, "cannot watch NBD connections: %s", strerror(errno));
        free(server);
        return NULL;
    }
    if (listener_open(&server->listener, "nbd", path, error)) {
        close(server->hangups);
        free(server);
        return NULL;
    }
    server->loop = loop;
    server->patience = MAX(timeout, MIN_PATIENCE);
    TAILQ_INIT(&server->arrays);
    TAILQ_INIT(&server->connections);
    return server;
}

void nbd_server_start(struct nbd_server *server)
{
    server->accepting = true;
    loop_spawn(server->loop, accept_connections, server);
}

void nbd_server_free(struct nbd_server *server)
{
    server->closed = true;
    loop_wake(&server->acceptor);
    while (dismiss_connections(server, NULL) || server->accepting)
        loop_wait(server->loop, &server->fiber_ended, NEVER);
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
    if (find_array(server, array))
        return;

    struct offered *offered = NEW(struct offered, 1);

    offered->array = array;
    TAILQ_INSERT_TAIL(&server->arrays, offered, link);
}

void nbd_server_withdraw(struct nbd_server *server, const struct supervisor *array)
{
    struct offered *offered = find_array(server, array);

    if (!offered)
        return;
    TAILQ_REMOVE(&server->arrays, offered, link);
    offered->hold.count = 0;
    loop_wake(&offered->hold.lifted);
    while (dismiss_connections(server, array))
        loop_wait(server->loop, &server->fiber_ended, NEVER);
    free(offered);
}

void nbd_server_hold(struct nbd_server *server, const struct supervisor *array)
{
    struct offered *offered = find_array(server, array);

    if (offered)
        offered->hold.count++;
}

void nbd_server_lift(struct nbd_server *server, const struct supervisor *array)
{
    struct offered *offered = find_array(server, array);

    if (offered && offered->hold.count && !--offered->hold.count)
        loop_wake(&offered->hold.lifted);
}
