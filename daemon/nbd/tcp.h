/* TCP addresses and sockets. Nothing here looks a name up, or blocks. Any thread. */
#pragma once

#include "runtime/error.h"
#include "runtime/util.h"

#include <netinet/in.h>

#define MAX_LISTEN_ADDRESSES 8

union tcp_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

struct address_text {
    char text[96];
};

/* Takes 192.0.2.1:10809 or [2001:db8::1]:10809. Without a port, it is NBD's own. */
bool tcp_parse(union tcp_address *address, const char *text);
struct address_text tcp_text(const union tcp_address *address);
/* The same IPv4 address, or the same IPv6 /64, all of which one host can use. */
bool tcp_same_network(const union tcp_address *a, const union tcp_address *b);
/* Whether a socket that listens at one keeps any from listening at the other. */
bool tcp_overlap(const union tcp_address *a, const union tcp_address *b);

/* A non-blocking socket, or -1. */
int tcp_listen(const union tcp_address *address, struct error *error);
/* Sets an accepted socket up to break once its peer has answered nothing for `patience`, and gives
 * the peer's address. False if the peer has gone already. */
bool tcp_adopt(int fd, int64_t patience, union tcp_address *peer);
/* Whether the peer has acknowledged all that was sent. */
bool tcp_is_delivered(int fd);
