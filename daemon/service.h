/*
 * What a process needs to work on arrays: the loop, member I/O, buffers, engines and the arrays
 * themselves. The daemon has one for life, and the command for one request. Loop thread only.
 */
#pragma once

#include "daemon/config.h"
#include "daemon/nbd/server.h"
#include "membership/env.h"
#include "membership/spec.h"

#include <limits.h>

struct served_array {
    char name[MAX_NAME_BYTES + 1];
    struct supervisor *array;
};

struct service {
    struct config config;
    struct loop *loop;
    struct array_env env;
    /* With a short timeout, to check a configuration: a member that is hung must not hold up every
     * array, and its own makes the same checks before it writes. */
    struct array_env hasty_env;
    char seen_folder[PATH_MAX];
    uint8_t *metadata_memory, *live_memory, *shard_memory;
    struct nbd_server *nbd; /* only in a daemon that started with an array to serve */
    int64_t started;
    bool is_daemon;

    /* A reload or a stop may take an array away at any wait, so look it up again after each. */
    struct served_array arrays[MAX_ARRAYS];
    unsigned array_count;
    struct lock changing; /* held to change the arrays, or to start a job on one */
    struct lock reloading;
    unsigned adopting; /* arrays whose first look is not over */

    bool stopping;
    unsigned tasks;
    struct waiters task_ended; /* also woken when a stop begins */
};

/* Takes over `config`, and touches no member yet. NULL if the kernel gives no AIO context. */
struct service *service_new(struct config *config, bool is_daemon, struct error *error);
/* After service_drain(), outside the loop. If a member or a device is hung, nothing can be freed,
 * and this ends the process with `status` instead. */
void service_free(struct service *service, int status);

/* Opens the engines, unless they are open. Waits. */
int service_open_engines(struct service *service, struct error *error);

void service_add_array(struct service *service, const struct array_spec *spec);
/* Closes its NBD connections, and then the array. Waits. */
void service_free_array(struct service *service, struct supervisor *array);
/* Divides the memory for caches among the arrays of `config`. */
void service_share_caches(struct service *service, const struct config *config);
/* NULL if there is no such array; `error` may be NULL. */
struct supervisor *service_array(const struct service *service, const char *name,
                                 struct error *error);

/* Runs `run(arg)` in a fiber that service_drain() waits for. */
void service_spawn(struct service *service, void (*run)(void *arg), void *arg);

/* Stops the jobs at a checkpoint, and lets the arrays go. Later requests are refused. Waits. */
void service_stop(struct service *service);
/* After service_stop(): waits, but not for long, for the service's fibers and hooks. */
void service_drain(struct service *service);
