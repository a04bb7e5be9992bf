/*
 * Makes the label durable, and fails the members that cannot be written to. quorum.c explains the
 * protocol. Unless they say otherwise, calls wait, and return -1 once the array is suspended.
 */
#pragma once

#include "membership/labels.h"

/* Makes the label in memory durable, in both copies on every active metadata device. */
int labels_commit(struct array *array);

/* The same, in a new generation: a metadata device that misses it is stale from then on. */
int labels_advance(struct array *array);

/* Reads the labels back, and deals with each metadata device that has lost them, as every commit
 * does. */
int labels_verify(struct array *array);

/* Commits under new tokens alone, so that a copy of a metadata device from before now is stale. */
int labels_renew(struct array *array);

/* Whether the error is a full filesystem, which the member is not failed for. Does not wait. */
bool fault_calls_for_room(const struct array *array, const struct member *member, int error);

/* Whether faults_fail_members() could go on without those members. Does not wait. */
bool faults_are_bearable(const struct array *array, const struct faults *faults);

/*
 * Fails those members, durably, so that work can go on without them. It halts the array instead if
 * a fault calls for room, if no metadata device would be left, or if a volume would lack more than
 * m members or most of its metadata devices. The caller must hold no metadata buffer.
 */
int faults_fail_members(struct array *array, const struct faults *faults);

/* Those that hold the records, but for one on `except`, which may be NULL. Does not wait. */
unsigned metadevs_count(const struct array *array, const struct disk *except);

/* Halts an array that is about to go online with too few of its metadata devices. `agreed` says
 * that this process has just given all of them the same label. Does not wait. */
void quorum_check(struct array *array, bool agreed);
