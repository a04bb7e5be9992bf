/* The NBD server: its sockets, its connections, and the arrays on offer. Loop thread only. */
#pragma once

#include "runtime/error.h"
#include "supervisor/supervisor.h"

struct config;
struct nbd_server;

/* Listens at `nbd` and `nbd_listen`; NULL on error. It borrows `config`, and goes by the keys and
 * the `clients` that are in there at each moment. A client that keeps the server waiting for
 * io_timeout, or 5 s if that is more, is cut off. */
struct nbd_server *nbd_server_new(struct loop *loop, const struct config *config,
                                  struct error *error);
/* Call it when the configuration has changed, before any wait. It cuts off the connections that are
 * no longer allowed. Does not wait. */
void nbd_server_revoke(struct nbd_server *server);
/* Clients wait in the socket until this, or an early one would be told of no export. */
void nbd_server_start(struct nbd_server *server);
/* Closes every connection, and the sockets. Waits for the requests in flight. */
void nbd_server_free(struct nbd_server *server);

/* Offers the array's exports whenever it has any. It may be on offer already. */
void nbd_server_offer(struct nbd_server *server, struct supervisor *array);
/* Ends the offer, if any, and closes the array's connections. Waits for the requests in flight. */
void nbd_server_withdraw(struct nbd_server *server, const struct supervisor *array);

/* NBD cannot tell a connected client that its export has changed. So this touches the socket's lock
 * file, and a client that watches that can shake hands again. Does not wait. */
void nbd_server_announce(struct nbd_server *server);

/* From a hold until its lift, requests wait for the array if it is stopped, rather than fail. Holds
 * add up. Neither call waits. */
void nbd_server_hold(struct nbd_server *server, const struct supervisor *array);
void nbd_server_lift(struct nbd_server *server, const struct supervisor *array);
