#include "daemon/control.h"

#include "daemon/execute.h"
#include "daemon/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_CLIENTS 128
#define CLIENT_TIMEOUT_SECONDS 5 /* to send the request, and again to take the reply */

/* Owned by its fiber. */
struct client {
    struct control *control;
    int fd;
    int64_t deadline;
    bool listed;
    bool awaited; /* we are waiting for it, and not it for us */
    struct waiters waiters;
    TAILQ_ENTRY(client) link;
    char request[MAX_REQUEST_BYTES + 1];
};

static void unlist(struct client *client)
{
    if (client->listed) {
        TAILQ_REMOVE(&client->control->clients, client, link);
        client->control->client_count--;
    }
    client->listed = false;
}

/* It is no longer waited for, though what it has already sent is still read. */
static void send_away(struct client *client)
{
    unlist(client);
    loop_wake(&client->waiters);
}

static void start_clock(struct client *client)
{
    client->deadline = loop_now(client->control->service->loop) + CLIENT_TIMEOUT_SECONDS * SECOND;
}

/* False if the client's time is up. */
static bool await(struct client *client, short events)
{
    struct loop *loop = client->control->service->loop;

    if (!client->listed || loop_now(loop) >= client->deadline)
        return false;
    client->awaited = true;
    loop_wait_fd(loop, client->fd, events, &client->waiters, client->deadline);
    client->awaited = false;
    return true;
}

/* The request's length, which is one past the limit if it is too long; or -1 if none came. */
static ssize_t receive_request(struct client *client)
{
    size_t length = 0;

    start_clock(client);
    while (length < sizeof client->request) {
        char *end = client->request + length;
        ssize_t got = recv(client->fd, end, sizeof client->request - length, 0);

        if (got == 0)
            break;
        if (got < 0) {
            if (errno != EAGAIN || client->control->closed || !await(client, POLLIN))
                return -1;
            continue;
        }

        const char *newline = memchr(end, '\n', (size_t)got);

        if (newline)
            return newline - client->request;
        length += (size_t)got;
    }
    return (ssize_t)length;
}

static void send_reply(struct client *client, json_t *reply)
{
    char *line = socket_line(reply);
    size_t length = strlen(line);

    json_decref(reply);
    start_clock(client);
    for (size_t done = 0; done < length;) {
        ssize_t sent = send(client->fd, line + done, length - done, MSG_NOSIGNAL);

        if (sent >= 0)
            done += (size_t)sent;
        else if (errno != EAGAIN || !await(client, POLLOUT))
            break;
    }
    free(line);
}

/* A client that is still sending would otherwise die of EPIPE before it read why. */
static void discard_rest(struct client *client)
{
    shutdown(client->fd, SHUT_WR);
    while (await(client, POLLIN) &&
           recv(client->fd, client->request, sizeof client->request, 0) > 0)
        ;
}

/* By name, so that a new command is refused until it is listed here. */
static int check_permission(const struct control *control, const char *name, struct error *error)
{
    if (!control->read_only || !strcmp(name, "status") || !strcmp(name, "stats") ||
        !strcmp(name, "metrics"))
        return 0;
    return error_fail(error, "%s needs root; the read-only socket takes status, stats and metrics",
                      name);
}

static json_t *answer(struct client *client, ssize_t length)
{
    struct error error;

    if (length < 0) {
        error_fail(&error, "no whole request came in time; send one line within %d seconds",
                   CLIENT_TIMEOUT_SECONDS);
        return error_reply(&error);
    }

    struct command *command = command_from_line(client->request, (size_t)length, &error);

    if (!command)
        return error_reply(&error);

    json_t *reply = check_permission(client->control, command->name, &error)
                        ? error_reply(&error)
                        : execute(client->control->service, command);

    command_free(command);
    return reply;
}

static void serve(void *arg)
{
    struct client *client = arg;
    ssize_t length = receive_request(client);

    send_reply(client, answer(client, length));
    if (length > (ssize_t)MAX_REQUEST_BYTES)
        discard_rest(client);
    unlist(client);
    close(client->fd);
    free(client);
}

/* When full, the client that has kept us waiting longest makes way, so hung ones delay nobody. */
static bool make_room(struct control *control)
{
    struct client *client;

    if (control->client_count < MAX_CLIENTS)
        return true;
    TAILQ_FOREACH (client, &control->clients, link) {
        if (client->awaited) {
            send_away(client);
            return true;
        }
    }
    return false;
}

static void admit(struct control *control, int fd)
{
    static const char busy[] =
        "{\"error\": \"the daemon has too many requests in hand; try again\", \"exit\": 1}\n";

    fcntl(fd, F_SETFL, O_NONBLOCK);
    if (!make_room(control)) {
        send(fd, busy, sizeof busy - 1, MSG_NOSIGNAL);
        close(fd);
        return;
    }

    struct client *client = NEW(struct client, 1);

    client->control = control;
    client->fd = fd;
    client->listed = true;
    TAILQ_INSERT_TAIL(&control->clients, client, link);
    control->client_count++;
    service_spawn(control->service, serve, client);
}

static void accept_clients(void *arg)
{
    struct control *control = arg;

    while (!control->closed) {
        int fd = listener_accept(control->service->loop, control->listener, &control->acceptor);

        if (fd >= 0)
            admit(control, fd);
    }
}

void control_start(struct control *control, struct service *service, int listener, bool read_only)
{
    *control = (struct control){.service = service, .listener = listener, .read_only = read_only};
    TAILQ_INIT(&control->clients);
    service_spawn(service, accept_clients, control);
}

void control_close(struct control *control)
{
    control->closed = true;
    loop_wake(&control->acceptor);
    for (struct client *client = TAILQ_FIRST(&control->clients), *next; client; client = next) {
        next = TAILQ_NEXT(client, link);
        if (client->awaited)
            send_away(client);
    }
}
