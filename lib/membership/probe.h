/*
 * The steps of an assembly that need only the labels: assembly/assemble.c calls them in this order.
 * They write nothing, and halt the array if no job may run. Everything here waits.
 */
#pragma once

#include "membership/find.h"

/* Opens every path of an array that has been reset, locks its metadata devices, and adopts the
 * newest label. */
void probe_labels(struct array *array, struct finding *finding, struct waivers waivers);
/* Gives each member the path that has its label, and its first state. */
void probe_members(struct array *array, const struct finding *finding);
/* Whether the records can be read, so that the members without labels can be identified. */
bool probe_is_usable(struct array *array);
/* Once those are identified. */
void probe_lock_bare_parity(struct array *array);
void probe_unlock_strangers(struct array *array);
void probe_end(struct array *array);

/* Closes what is open but not locked, so that an idle array keeps no data member busy. */
void members_release(struct array *array);

/* For a member that is out of an online array: opens its paths again, and reads the labels of a
 * metadata device that is not active. Returns the -errno of opening a disk that has no labels. */
int probe_absent(struct array *array, const struct member *member, struct candidate *candidate);
