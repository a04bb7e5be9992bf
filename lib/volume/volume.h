/*
 * A volume: an array as its clients use it. It lasts as long as its array, and is started and
 * stopped as members come and go. docs/volumes-safety.md argues why its writes are safe. Loop
 * thread only.
 */
#pragma once

#include "membership/array.h"
#include "volume/gate.h"

/* Start from `{array}`. */
struct volume {
    struct array *array;
    bool served;  /* it is to offer its exports whenever it can */
    bool closing; /* for good */
    bool started; /* the array is online, and recovered */

    unsigned connections; /* open exports */
    unsigned users;       /* fibers that stopping must wait for */
    unsigned branches;    /* fibers that requests have started */
    struct waiters idle;  /* for either of the first two to reach 0 */

    /* For route.c. */
    int64_t window_began;
    unsigned suited_requests, other_requests; /* since then */
    uint64_t bytes_on_shards;                 /* of the requests in progress */

    struct gate gate;
    unsigned clients[MAX_DATA]; /* `connections`, by export */

    uint64_t foreign_writes[MAX_DATA]; /* moves when someone else may have written to a member */
};

void volume_enter(struct volume *volume);
void volume_leave(struct volume *volume);

/* Takes the array online: fails the absent members, and replays the journal. Waits. On failure the
 * array is suspended. True if it has stopped again, since a data member turned out to have been
 * edited: then assemble the array anew. */
bool volume_start(struct volume *volume);
/* Takes it offline, if it is online. Waits for its users. Unless the array is suspended, it leaves
 * the members needing no recovery. */
void volume_stop(struct volume *volume);
/* Tells attached clients to ask again what the exports are. Does not wait. */
void volume_announce(const struct volume *volume);
