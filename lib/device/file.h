/* The system calls behind each request. They block, so only a handle's own threads make them. */
#pragma once

#include "device/driver.h"

#include <pthread.h>

/* A file or a block device. Opening and closing must not overlap other calls; the rest may. */
struct file {
    char *path;
    int fd;         /* -1 unless it is open */
    int backing_fd; /* of the file under a loop device, for its lock; or -1 */
    bool is_device;
    bool in_memory;            /* on tmpfs, so that no call on it waits for a disk */
    _Atomic bool takes_nowait; /* a device, until it has refused RWF_NOWAIT */
    bool claimed;              /* a device that is open for writing, with O_EXCL */
    bool protects;             /* the close sets its read-only flag */
    uint64_t device_bytes;     /* as it was opened */
    uint64_t alignment;        /* of the lengths that O_DIRECT takes */
    pthread_mutex_t flags;     /* held while O_DIRECT is off, or a lease is on */
};

void file_init(struct file *file, const char *path);
/* Closes it, if it is open. */
void file_destroy(struct file *file);

/* The others return 0 or -errno. This one does any request but a read or a write. */
int file_perform(struct file *file, struct request *request);
/* Writes what is too short for O_DIRECT. */
int file_write_tail(struct file *file, const void *buffer, uint64_t offset, uint64_t length);
/* Where zeros begin. A device keeps its size: one that shrinks or is pulled out has failed. */
int file_end(const struct file *file, uint64_t *end);
/* A block device that is smaller than it was opened, as one that has been unplugged is. */
bool file_has_shrunk(const struct file *file);
