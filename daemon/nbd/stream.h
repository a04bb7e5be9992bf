/* A connection's bytes, with TLS or without. One thread may send while another receives. */
#pragma once

#include "daemon/nbd/tls.h"

struct stream {
    int fd;          /* blocking */
    struct tls *tls; /* or NULL */
};

/* As recv() with MSG_DONTWAIT. */
ssize_t stream_receive(const struct stream *stream, void *into, size_t bytes);
/* Blocks until it has some. 0 at the end of the stream, or after an error. */
size_t stream_receive_some(const struct stream *stream, void *into, size_t bytes);
/* As sendmsg() with MSG_DONTWAIT, but the next call must go on where this one's count ends. */
ssize_t stream_send(const struct stream *stream, struct iovec *parts, size_t count);

/* Whether bytes are at hand that poll() on the socket would not show. */
bool stream_has_input(const struct stream *stream);
/* Blocks until it is ready for POLLIN or POLLOUT, or breaks. False after the timeout. */
bool stream_await(const struct stream *stream, short event, int64_t timeout);
/* Makes the receiver reach the end of the stream, whatever the client goes on to send. */
void stream_end_input(const struct stream *stream);
