#include "systemd/client/dial.h"

#include "daemon/nbd/wire.h"
#include "runtime/loop.h"
#include "runtime/util.h"

#include <errno.h>
#include <fcntl.h>
#include <libnbd.h>
#include <poll.h>
#include <unistd.h>

static int failed(struct error *error)
{
    return error_fail(error, "%s", nbd_get_error() ?: "the daemon hung up");
}

/* systemd's socket accepts a connection while the daemon is still starting, so this can be long. */
static int shake_hands(struct nbd_handle *nbd, const struct dial *dial, struct error *error)
{
    /* The kernel understands only simple replies. */
    if (nbd_set_request_structured_replies(nbd, false) || nbd_set_full_info(nbd, true) ||
        nbd_set_export_name(nbd, dial->export) || nbd_aio_connect_unix(nbd, dial->path))
        return failed(error);
    while (nbd_aio_is_connecting(nbd)) {
        bool writes = nbd_aio_get_direction(nbd) & LIBNBD_AIO_DIRECTION_WRITE;
        struct pollfd fds[] = {{nbd_aio_get_fd(nbd), writes ? POLLOUT : POLLIN, 0},
                               {dial->interrupt, POLLIN, 0}};
        int64_t left = dial->deadline - monotonic_now();

        if (left <= 0 || !poll(fds, COUNT_OF(fds), (int)(left / MILLISECOND) + 1) || fds[1].revents)
            return error_fail(error, "the daemon does not answer");
        if (fds[0].revents && (writes ? nbd_aio_notify_write(nbd) : nbd_aio_notify_read(nbd)))
            return failed(error);
    }
    return nbd_aio_is_ready(nbd) ? 0 : failed(error);
}

/* libnbd gives the server's flags only one by one. */
static uint64_t flags_of(struct nbd_handle *nbd)
{
    return NBD_FLAG_HAS_FLAGS | (nbd_can_flush(nbd) > 0 ? NBD_FLAG_SEND_FLUSH : 0) |
           (nbd_can_fua(nbd) > 0 ? NBD_FLAG_SEND_FUA : 0) |
           (nbd_can_trim(nbd) > 0 ? NBD_FLAG_SEND_TRIM : 0) |
           (nbd_can_zero(nbd) > 0 ? NBD_FLAG_SEND_WRITE_ZEROES : 0) |
           (nbd_can_multi_conn(nbd) > 0 ? NBD_FLAG_CAN_MULTI_CONN : 0);
}

static int identify(struct nbd_handle *nbd, struct identity *known, struct error *error)
{
    struct identity found = {.bytes = (uint64_t)nbd_get_size(nbd), .flags = flags_of(nbd)};
    char *description = nbd_get_export_description(nbd);
    char mounts[256] = "";
    const char *list = description ? strstr(description, " mounts=") : NULL;

    if (list) {
        snprintf(found.description, sizeof found.description, "%.*s", (int)(list - description),
                 description);
        snprintf(mounts, sizeof mounts, "%s", list + strlen(" mounts="));
        sscanf(mounts, "%16[0-9a-f]", found.mount);
    }
    free(description);
    if (!starts_with(found.description, "gpuraid ") || strlen(found.mount) < sizeof found.mount - 1)
        return error_fail(error, "the daemon does not say which volume this is; if it has been "
                                 "upgraded, restart it");
    if (!known->description[0])
        *known = found;
    if (strcmp(found.description, known->description) != 0)
        return error_fail(error, "refused another volume: \"%s\" is not \"%s\"", found.description,
                          known->description);
    if (!strstr(mounts, known->mount)) {
        known->superseded = true;
        return error_fail(error, "it may have been changed meanwhile, so what is cached of it must "
                                 "not be written; mount it again");
    }
    if (found.bytes < known->bytes)
        return error_fail(error, "refused the volume, since it has become smaller");
    known->bytes = found.bytes;
    memcpy(known->mount, found.mount, sizeof known->mount);
    return 0;
}

/* nbd_close() sends nothing, so a copy of its descriptor is left ready for the first request. */
static int dial_once(const struct dial *dial, struct identity *identity, struct error *error)
{
    struct nbd_handle *nbd = must(nbd_create());
    int fd = -1;

    if (!shake_hands(nbd, dial, error) && !identify(nbd, identity, error)) {
        fd = fcntl(nbd_aio_get_fd(nbd), F_DUPFD_CLOEXEC, 0);
        if (fd < 0)
            error_fail(error, "cannot keep a connection: %s", strerror(errno));
    }
    nbd_close(nbd);
    return fd;
}

int dial_export(const struct dial *dial, struct identity *identity, struct sockets *sockets,
                struct error *error)
{
    for (sockets->count = 0; sockets->count < dial->count; sockets->count++) {
        sockets->fd[sockets->count] = dial_once(dial, identity, error);
        if (sockets->fd[sockets->count] < 0) {
            sockets_close(sockets);
            return -1;
        }
    }
    return 0;
}

void sockets_close(struct sockets *sockets)
{
    while (sockets->count)
        close(sockets->fd[--sockets->count]);
}
