/*
 * The checksums of the blocks that were sampled from a data block device. They hold while the
 * kernel counts no write to it, so that a status need not wake the disk. Loop thread only; nothing
 * waits.
 */
#pragma once

#include "device/driver.h"

#define MEMO_ROWS 48

/* Start from zeros. */
struct memo {
    struct stamp stamp;
    struct traffic traffic;
    uint64_t extent, block_size;
    bool ends_compared, ends_differ; /* see tripwire.h */
    unsigned count;
    struct {
        uint64_t row, sum;
    } rows[MEMO_ROWS];
};

/* Forgets all, unless it is the same disk, read in the same way, and nothing has written to it. */
void memo_check(struct memo *memo, const struct disk_info *info, uint64_t extent,
                uint64_t block_size);
bool memo_find(const struct memo *memo, uint64_t row, uint64_t *sum);
void memo_add(struct memo *memo, uint64_t row, uint64_t sum);
