/*
 * The kernel's read-only flag of a block device. It covers the device's partitions, makes a mount
 * read-only, and lasts until the device is unplugged. Changing it takes CAP_SYS_ADMIN. Calls block,
 * but do no I/O on the device. Any thread.
 */
#pragma once

#include <stdbool.h>

bool flag_is_set(int fd);
/* These return 0 or -errno. This one is for a caller that has opened the device with O_EXCL. */
int flag_set_claimed(int fd);
/* -EBUSY if anything is writing to the device, as far as can be seen. */
int flag_set(int fd);
/* -EROFS if the device is read-only by itself. */
int flag_clear(int fd);
