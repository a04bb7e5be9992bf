/* How block devices, files and mounts rest on each other, from sysfs. Blocks; any thread. */
#pragma once

#include "io/storage.h"

#include <sys/stat.h>
#include <sys/types.h>

/* Names a file, or with `filesystem` 0 a block device, as `struct disk_info` does. */
struct node {
    uint64_t filesystem, inode;
};

struct node node_of(const struct statx *status);

/* The physical device at the bottom; of several, always the same one. */
uint64_t topology_drive(struct node node);
/* A hash of the drive's serial number and the partition's place on it, or 0. */
uint64_t topology_serial(dev_t device);
/* Finds a read-write mount of `node`, or of anything that rests on it. Returns 0 or -errno. */
int topology_mount(struct node node, struct disk_probe *probe);
