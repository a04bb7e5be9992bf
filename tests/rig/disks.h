/* A `struct driver` over simulated media, which fail, hang, vanish and lose power. */
#pragma once

#include "tests/rig/medium.h"

struct disks {
    struct driver driver;
    struct sim *sim;

    /* Called, if set, as each request is about to take effect; `medium` may be NULL. It may do
     * anything that this header offers. */
    void (*observe)(void *arg, struct medium *medium, const struct request *request);
    /* If set, says whether the request gets through to that path. If not, the connection breaks. */
    bool (*reaches)(void *arg, const char *path, const struct request *request);
    void *arg;
    uint64_t writes_at_risk; /* the unflushed changes that cuts have met */

    /* Private. */
    bool stopped;
    unsigned handles;
    uint64_t inodes;
    struct medium *media;
    struct binding *bindings;
    TAILQ_HEAD(, operation) operations;
};

struct disks *disks_new(struct sim *sim);
/* Fails the test if a handle is left. */
void disks_free(struct disks *disks);

/* A blank file or block device, at `path` unless that is NULL. */
struct medium *disks_add(struct disks *disks, const char *path, bool is_file, uint64_t size);
/* Puts it at `path`, or with NULL nothing. As with rename(), what is open stays good. */
void disks_bind(struct disks *disks, const char *path, struct medium *medium);
struct medium *disks_find(const struct disks *disks, const char *path);
/* Pulls the cable: the path is empty, the medium loses power, and what is open fails for good. */
struct medium *disks_unplug(struct disks *disks, const char *path);
/* Ends a hang. The requests that met it take effect now, however late. */
void disks_wake(struct disks *disks, struct medium *medium);

/*
 * Both end the process as far as the media can tell: writes in flight may land, and from then on
 * every request fails without effect. A kill leaves what is unflushed in the caches.
 */
void disks_kill(struct disks *disks);
void disks_cut_power(struct disks *disks);
/* Ends every hang, and waits for the last request. Then no handle may be left. */
void disks_restart(struct disks *disks);
