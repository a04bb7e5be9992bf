/*
 * Write protection. Filesystems keep their metadata in the same rows on every disk, so merely
 * mounting one data member read-write can cost another its superblock. A data block device that
 * parity covers therefore carries the kernel's read-only flag, unless the operator has released it.
 * Loop thread only.
 */
#pragma once

#include "array/state.h"

/* Does not wait. */
bool is_released(const struct array *array, const struct member *member);

/* Makes each flag what the label says, or with no label to go by, what the state folder does. */
void protection_update(struct array *array);
/* For a sync, which must not let a released member change behind what it has read. */
void protection_extend_to_released(struct array *array);
/* Returns 0 or -errno. */
int protection_lift(struct member *member);
