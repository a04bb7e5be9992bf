#include "daemon/nbd/tcp.h"

#include "daemon/quantity.h"
#include "runtime/log.h"
#include "runtime/loop.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define NBD_PORT 10809

static bool is_v6(const union tcp_address *address)
{
    return address->any.sa_family == AF_INET6;
}

static uint16_t port_of(const union tcp_address *address)
{
    return ntohs(is_v6(address) ? address->v6.sin6_port : address->v4.sin_port);
}

bool tcp_parse(union tcp_address *address, const char *text)
{
    char host[INET6_ADDRSTRLEN];
    bool v6 = *text == '[';
    size_t length = strcspn(text + v6, v6 ? "]" : ":");
    const char *rest = text + v6 + length;
    uint64_t port = NBD_PORT;

    if (length >= sizeof host || (v6 && *rest++ != ']'))
        return false;
    if (*rest && (*rest != ':' || !quantity_parse(rest + 1, QUANTITY_COUNT, 1, UINT16_MAX, &port)))
        return false;
    snprintf(host, sizeof host, "%.*s", (int)length, text + v6);
    memset(address, 0, sizeof *address);
    address->any.sa_family = v6 ? AF_INET6 : AF_INET;
    *(v6 ? &address->v6.sin6_port : &address->v4.sin_port) = htons((uint16_t)port);
    if (!v6)
        return inet_pton(AF_INET, host, &address->v4.sin_addr) == 1;
    /* No IPv6-only socket can be bound to these two kinds without more than an address. */
    return inet_pton(AF_INET6, host, &address->v6.sin6_addr) == 1 &&
           !IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr) &&
           !IN6_IS_ADDR_V4MAPPED(&address->v6.sin6_addr);
}

struct address_text tcp_text(const union tcp_address *address)
{
    char host[INET6_ADDRSTRLEN];
    struct address_text result;

    if (is_v6(address))
        inet_ntop(AF_INET6, &address->v6.sin6_addr, host, sizeof host);
    else
        inet_ntop(AF_INET, &address->v4.sin_addr, host, sizeof host);
    snprintf(result.text, sizeof result.text, is_v6(address) ? "[%s]:%u" : "%s:%u", host,
             port_of(address));
    return result;
}

static bool is_same_host(const union tcp_address *a, const union tcp_address *b)
{
    return is_v6(a) == is_v6(b) &&
           (is_v6(a) ? IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &b->v6.sin6_addr)
                     : a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr);
}

bool tcp_same_network(const union tcp_address *a, const union tcp_address *b)
{
    return is_v6(a) && is_v6(b) ? memcmp(&a->v6.sin6_addr, &b->v6.sin6_addr, 8) == 0
                                : is_same_host(a, b);
}

static bool is_wildcard(const union tcp_address *address)
{
    return is_v6(address) ? IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr)
                          : address->v4.sin_addr.s_addr == htonl(INADDR_ANY);
}

bool tcp_overlap(const union tcp_address *a, const union tcp_address *b)
{
    return is_v6(a) == is_v6(b) && port_of(a) == port_of(b) &&
           (is_same_host(a, b) || is_wildcard(a) || is_wildcard(b));
}

static bool set_option(int fd, int level, int name, int64_t value)
{
    return !setsockopt(fd, level, name, &(int){(int)value}, sizeof(int));
}

/* At boot the address may not be there yet, and local volumes must not wait for the network. */
static bool bind_to(int fd, const union tcp_address *address)
{
    if (!bind(fd, &address->any, sizeof *address))
        return true;
    if (errno != EADDRNOTAVAIL)
        return false;
    log_line(LOG_WARNING, "nbd_listen: %s is not an address of this host; it is served once it is",
             tcp_text(address).text);
    return set_option(fd, IPPROTO_IP, IP_FREEBIND, true) &&
           !bind(fd, &address->any, sizeof *address);
}

int tcp_listen(const union tcp_address *address, struct error *error)
{
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd >= 0 && set_option(fd, SOL_SOCKET, SO_REUSEADDR, true) &&
        (!is_v6(address) || set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, true)) &&
        bind_to(fd, address) && !listen(fd, SOMAXCONN))
        return fd;

    const char *cause = strerror(errno);

    if (fd >= 0)
        close(fd);
    return error_fail(error, "nbd_listen: cannot listen on %s: %s", tcp_text(address).text, cause);
}

/* Keepalive probes an idle peer, and the user timeout bounds the wait for any acknowledgement. */
bool tcp_adopt(int fd, int64_t patience, union tcp_address *peer)
{
    memset(peer, 0, sizeof *peer);
    return !getpeername(fd, &peer->any, &(socklen_t){sizeof *peer}) &&
           set_option(fd, IPPROTO_TCP, TCP_NODELAY, true) &&
           set_option(fd, SOL_SOCKET, SO_KEEPALIVE, true) &&
           set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, MAX(patience / 2 / SECOND, 1)) &&
           set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, MAX(patience / 10 / SECOND, 1)) &&
           set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, patience / MILLISECOND);
}

bool tcp_is_delivered(int fd)
{
    int unacknowledged = 0;

    ioctl(fd, SIOCOUTQ, &unacknowledged);
    return !unacknowledged;
}
