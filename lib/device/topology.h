/* How block devices, files and mounts rest on each other, from sysfs. Blocks; any thread. */
#pragma once

#include "device/driver.h"

#include <sys/stat.h>
#include <sys/types.h>

/* Names a file, or with `filesystem` 0 a block device, as `struct disk_info` does. */
struct node {
    uint64_t filesystem, inode;
};

/* The bytes of one node that something on top of it may use. */
struct extent {
    struct node node;
    uint64_t start, end;
    bool whole; /* it is all of them, as a partition is; a file or a logical volume is only some */
};

#define MAX_EXTENTS 256

/* A node, then what it rests on, then what those rest on. */
struct stack {
    unsigned count;
    struct extent extents[MAX_EXTENTS];
};

struct node node_of(const struct statx *status);

/* The physical device at the bottom; of several, always the same one. */
uint64_t topology_drive(struct node node);
/* A hash of the drive's serial number and the partition's place on it, or 0. */
uint64_t topology_serial(dev_t device);
/* Finds a mount that may write to `node`, also through what rests on it. Returns 0 or -errno. */
int topology_mount(struct node node, struct disk_probe *probe);

enum usage {
    USAGE_NONE,
    USAGE_READ,    /* by read-only mounts, or by read-only mappings such as LUKS, and no others */
    USAGE_WRITTEN, /* or there is no telling */
};

/* What rests on a block device, or on its partitions. */
enum usage topology_usage(dev_t device);
/* The disk that a partition is on; of any other device, itself. */
dev_t topology_whole(dev_t device);
/* Of a whole disk. */
struct traffic topology_traffic(dev_t device);
/* Of a loop device, or a partition of one. `path` has PATH_MAX bytes. */
bool topology_backing_file(dev_t device, char *path);
/* Whether a writable loop device is attached to the file. */
bool topology_under_loop(struct node node);
/* The logical sector size of a block device, or 0. */
uint64_t topology_sector(dev_t device);

/* Everything that holds the bytes of `path`. Empty if nothing is there. */
void topology_stack(const char *path, struct stack *stack);
/* Whether a write to one can change the other. Does not block. */
bool stacks_overlap(const struct stack *a, const struct stack *b);
