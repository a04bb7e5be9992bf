/* The TCP connections, for `status` and `stats`. `server` may be NULL. Loop thread only. */
#pragma once

#include "daemon/config.h"
#include "daemon/nbd/server.h"

#include <jansson.h>

/* A list of those that have one of the array's exports open. */
json_t *attached_json(const struct nbd_server *server, const char *array);
/* The counters, and how many connections each of an array's `clients` has. */
json_t *tcp_json(const struct nbd_server *server, const struct config *config);
/* The addresses of nbd_listen, as a list. */
json_t *listen_json(const struct config *config);
/* An array's `clients`, each with whether it has a key. */
json_t *allowed_json(const struct config *config, const struct array_config *array);
