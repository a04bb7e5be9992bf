/*
 * One host at a time. NBD has no locks, so an array with a remote metadata device is held by a
 * lease instead. Its holder writes a heartbeat to each metadata device. It may write anything only
 * until `lease` after the start of a heartbeat that has reached half of those that hold the
 * records. Another host takes the array only after it has seen more than half stand still for twice
 * that long. docs/network.md has the argument, and what it assumes. Loop thread only.
 */
#pragma once

#include "membership/array.h"

#define DEFAULT_LEASE (10 * SECOND)
#define LONGEST_LEASE (600 * SECOND)

bool lease_is_held(const struct array *array);
/* Stops the heartbeats, and with a quorum erases them, so that another host need not wait. Waits.
 */
void lease_release(struct array *array);
/* The same, if the last remote metadata device has gone from the labels and the configuration. */
void lease_release_if_local(struct array *array);
/* Gives a disk a heartbeat before it gets a member's label, since a label with none shows a clean
 * stop. Returns 0 or -errno. Waits. */
int lease_mark(struct array *array, struct disk *disk);
/* The array is being let go, so a claim need not wait out another host any longer. */
void lease_stop_waiting(struct array *array);
