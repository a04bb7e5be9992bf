/* How a member that is open here gets on with other programs that use it. Blocks; any thread. */
#pragma once

#include "device/driver.h"

/* Of a regular file. Two calls on one descriptor must not overlap. */
enum writers sharing_find_writers(int fd);
/* Locks a file or device against QEMU, and against lockf() of all of it, until `fd` is closed.
 * -EBUSY if one of those came first; else 0 or -errno. */
int sharing_lock_image(int fd);
/* The same for a writer of only a part, as through a partition: others like it are let in. */
int sharing_lock_part(int fd);
