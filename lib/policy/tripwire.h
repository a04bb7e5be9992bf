/*
 * A block device keeps no mtime, and write protection does not reach a rescue system. But a mount
 * of a known filesystem changes a disk's ends or the head of an XFS log, so those are compared with
 * their checksums: once in each process, and again when the kernel has counted a write to the disk.
 * For an array that is not served. Loop thread only.
 */
#pragma once

#include "membership/array.h"

/* Sets each data member's `ends_differ`. Waits. */
void tripwire_check(struct array *array);
/* The same from what is known already, for the start of a job. Does not wait. */
void tripwire_recall(struct array *array);
