#include "device/remote_link.h"

#include "device/disk.h"
#include "runtime/util.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <xxhash.h>

#define FIRST_PATIENCE (10 * SECOND)
#define COMMAND_BYTES (32 * MIB) /* which every server takes, unless it says otherwise */
#define REMOTE_FILESYSTEM UINT64_MAX

/* Those for TCP fail on a Unix socket, which needs none. */
void link_set_patience(const struct link *link, int64_t patience)
{
    int fd = nbd_aio_get_fd(link->nbd), one = 1, idle = 5;
    int milliseconds = (int)(patience / MILLISECOND);

    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &one, sizeof one);
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle, sizeof idle);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &one, sizeof one);
    setsockopt(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &milliseconds, sizeof milliseconds);
}

short link_await(const struct link *link, int bell, int timeout)
{
    unsigned direction = link->nbd ? nbd_aio_get_direction(link->nbd) : 0;
    struct pollfd polls[] = {
        {.fd = bell, .events = POLLIN},
        {.fd = direction ? nbd_aio_get_fd(link->nbd) : -1,
         .events = (short)((direction & LIBNBD_AIO_DIRECTION_READ ? POLLIN : 0) |
                           (direction & LIBNBD_AIO_DIRECTION_WRITE ? POLLOUT : 0))}};
    eventfd_t rings;

    poll(polls, COUNT_OF(polls), timeout);
    if (polls[0].revents)
        eventfd_read(bell, &rings);
    return polls[1].revents;
}

/* After an error or a hang-up, the call that libnbd then makes tells it which. */
void link_serve(const struct link *link, short events)
{
    if (events & ~POLLOUT && nbd_aio_get_direction(link->nbd) & LIBNBD_AIO_DIRECTION_READ)
        nbd_aio_notify_read(link->nbd);
    else if (events)
        nbd_aio_notify_write(link->nbd);
}

bool link_is_broken(const struct link *link)
{
    return nbd_aio_is_dead(link->nbd) || nbd_aio_is_closed(link->nbd);
}

void link_close(struct link *link)
{
    if (link->nbd && nbd_aio_is_ready(link->nbd) && !nbd_aio_in_flight(link->nbd))
        nbd_aio_disconnect(link->nbd, 0);
    nbd_close(link->nbd);
    link->nbd = NULL;
}

/* Callers take ENOENT for a file that they may create, which an absent export is not. */
static int note_failure(char *cause, size_t cause_bytes)
{
    int error = nbd_get_errno();

    snprintf(cause, cause_bytes, "%s", nbd_get_error() ?: "the server has hung up");
    return error == ENOENT                                 ? -ENXIO
           : error == ENOTSUP || error == EINVAL || !error ? -EPROTO
                                                           : -error;
}

static int check_export(struct link *link, char *cause, size_t cause_bytes)
{
    int64_t most = nbd_get_block_size(link->nbd, LIBNBD_SIZE_MAXIMUM);
    int error = 0;

    link->size = (uint64_t)MAX(nbd_get_size(link->nbd), 0);
    link->most_bytes =
        most > 0 ? MIN(round_down((uint64_t)most, PAGE_BYTES), COMMAND_BYTES) : COMMAND_BYTES;
    link->read_only = nbd_is_read_only(link->nbd);
    if (nbd_get_block_size(link->nbd, LIBNBD_SIZE_MINIMUM) > (int64_t)PAGE_BYTES ||
        !link->most_bytes)
        error = -EMEDIUMTYPE;
    else if (!link->read_only && nbd_can_flush(link->nbd) != 1)
        error = -ECANNOTFLUSH;
    snprintf(cause, cause_bytes, "%s", disk_open_failure(error));
    return error;
}

int link_connect(struct link *link, const char *uri, int bell, bool (*given_up)(void *arg),
                 void *arg, char *cause, size_t cause_bytes)
{
    link->nbd = must(nbd_create());
    nbd_set_uri_allow_local_file(link->nbd, true); /* for tls-psk-file */
    /* A simple reply takes fewer system calls. It also fills the whole buffer or fails, so libnbd
     * need not clear that first. */
    nbd_set_request_structured_replies(link->nbd, false);
    nbd_set_pread_initialize(link->nbd, false);

    int error = nbd_aio_connect_uri(link->nbd, uri) ? note_failure(cause, cause_bytes) : 0;

    while (!error && !nbd_aio_is_ready(link->nbd)) {
        if (given_up(arg) || link_is_broken(link)) {
            error = note_failure(cause, cause_bytes);
            break;
        }
        link_set_patience(link, FIRST_PATIENCE);
        link_serve(link, link_await(link, bell, -1));
    }
    error = error ?: check_export(link, cause, cause_bytes);
    if (error)
        link_close(link);
    else
        link_set_patience(link, FIRST_PATIENCE);
    return error;
}

/* Exports of one host fail together. A Unix socket has no host, and counts by itself. */
static uint64_t host_of(const char *uri)
{
    const char *host = strstr(uri, "://") + strlen("://");
    size_t length = strcspn(host, "/?"), user = strcspn(host, "@");

    if (user < length) {
        host += user + 1;
        length -= user + 1;
    }
    length = MIN(length, strcspn(host, *host == '[' ? "]" : ":"));
    return length ? XXH3_64bits(host, length) : XXH3_64bits(uri, strlen(uri));
}

/* NBD gives an export no serial number, so it is known only by its URI, as a block device without
 * one is by its number. */
void link_describe(const struct link *link, const char *uri, struct disk_info *info)
{
    *info =
        (struct disk_info){.stamp = {.size = link->size, .inode = XXH3_64bits(uri, strlen(uri))},
                           .can.renumber = true,
                           .filesystem = REMOTE_FILESYSTEM,
                           .drive = host_of(uri)};
}
