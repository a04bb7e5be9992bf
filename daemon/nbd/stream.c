#include "daemon/nbd/stream.h"

#include "runtime/loop.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <sys/socket.h>

ssize_t stream_receive(const struct stream *stream, void *into, size_t bytes)
{
    return stream->tls ? tls_receive(stream->tls, into, bytes)
                       : recv(stream->fd, into, bytes, MSG_DONTWAIT);
}

size_t stream_receive_some(const struct stream *stream, void *into, size_t bytes)
{
    ssize_t got;

    if (stream->tls)
        while ((got = tls_receive(stream->tls, into, bytes)) < 0 && errno == EAGAIN)
            stream_await(stream, POLLIN, NEVER);
    else
        while ((got = recv(stream->fd, into, bytes, 0)) < 0 && errno == EINTR)
            ;
    return (size_t)MAX(got, 0);
}

ssize_t stream_send(const struct stream *stream, struct iovec *parts, size_t count)
{
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = count};

    return stream->tls ? tls_send(stream->tls, parts, count)
                       : sendmsg(stream->fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
}

bool stream_has_input(const struct stream *stream)
{
    return stream->tls && tls_has_input(stream->tls);
}

bool stream_await(const struct stream *stream, short event, int64_t timeout)
{
    struct pollfd socket = {.fd = stream->fd, .events = event};

    return (event == POLLIN && stream_has_input(stream)) ||
           poll(&socket, 1, (int)MIN(timeout / MILLISECOND, INT_MAX)) != 0;
}

/* On TCP the shutdown only wakes the receiver: bytes that arrive later can still be read. */
void stream_end_input(const struct stream *stream)
{
    if (stream->tls)
        tls_end_input(stream->tls);
    shutdown(stream->fd, SHUT_RD);
}
