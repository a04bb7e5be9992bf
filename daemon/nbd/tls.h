/*
 * The server's side of a TLS session with a pre-shared key, on a socket that it borrows. No call
 * blocks. The loop's thread does the handshake; afterwards one thread may send while another
 * receives.
 */
#pragma once

#include "daemon/nbd/keys.h"

#include <sys/uio.h>

struct tls;

/* The handshake looks its key up in `keys`, as they are at that moment. NULL, with the `cause`, if
 * GnuTLS cannot make such a session. */
struct tls *tls_new(int fd, const struct keys *keys, const char **cause);
void tls_free(struct tls *tls);

/* Returns 0 once the peer has proved that it has its key, the poll() event to wait for before the
 * next call, or -1 with the `cause`. */
int tls_shake_hands(struct tls *tls, const char **cause);
/* The identity that the peer has named, cut short and escaped for a message; or NULL. */
const char *tls_claim(const struct tls *tls);
/* A copy of the key of that identity; or NULL. Only the end of the handshake proves the claim. */
const struct key *tls_key(const struct tls *tls);

/* As recv() with MSG_DONTWAIT. */
ssize_t tls_receive(struct tls *tls, void *into, size_t bytes);
/* Whether tls_receive() has bytes at hand, which poll() on the socket would not show. */
bool tls_has_input(struct tls *tls);
/* From now on tls_receive() takes nothing more from the socket. Any thread. */
void tls_end_input(struct tls *tls);

/* As sendmsg() with MSG_DONTWAIT, but it may return 0. Bytes that it counts are no longer needed.
 * While some of them still wait for room in the socket, it leaves one byte that it has taken
 * uncounted, and the next call must begin with that byte. So a caller that goes on until all is
 * counted has also flushed it all. */
ssize_t tls_send(struct tls *tls, const struct iovec *parts, size_t count);
/* Tells the peer that nothing more comes, if the socket has room for that. */
void tls_say_goodbye(struct tls *tls);
