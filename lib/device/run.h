/* Joins reads or writes that are adjacent both in memory and on a disk. Loop thread only. */
#pragma once

#include "device/disk.h"

/* Start from `{group, disk, result, writing}`. */
struct run {
    struct group *group;
    struct disk *disk;
    int *result;
    bool writing;
    uint8_t *buffer;
    uint64_t offset, length;
};

void run_add(struct run *run, uint8_t *buffer, uint64_t offset, uint64_t length);
/* The same, for a run that moves from disk to disk. */
void run_add_on(struct run *run, struct disk *disk, int *result, uint8_t *buffer, uint64_t offset,
                uint64_t length);
/* Hands what is left to the group. */
void run_end(struct run *run);
