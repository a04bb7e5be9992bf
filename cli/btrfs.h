/*
 * Asks a mounted Btrfs on one device where its files lie. FIEMAP gives only Btrfs's own logical
 * addresses, so this searches its trees, which only root may do. Writes nothing. Blocks.
 */
#pragma once

#include "cli/owners.h"

/* NULL if it has several devices, or does not answer. */
struct btrfs *btrfs_open(int folder);
/* Takes NULL. */
void btrfs_close(struct btrfs *btrfs);
dev_t btrfs_device(const struct btrfs *btrfs);

/* Claims a file's extents, and counts the wanted bytes of them. Returns 0 or -errno. */
int btrfs_claim_file(struct owners *owners, int fd, uint64_t inode,
                     uint64_t bytes[static RANGE_STATES]);
/* Claims the metadata and the free space. */
void btrfs_claim_space(struct owners *owners, int folder);
