/*
 * Where a mount of ext4, XFS or Btrfs leaves its trace. Each of them rewrites its superblock when
 * it is mounted, except XFS, which may write only to its log. Loop thread only.
 */
#pragma once

#include "membership/array.h"

#define SECTOR_BYTES 512

/* Bytes of a member. A length of 0 stands for none. */
struct place_on_disk {
    uint64_t offset, length;
};

/* All zeros for anything else, such as LUKS or LVM: a mount of what it holds can write anywhere. */
struct filesystem {
    struct place_on_disk superblock, log;
};

static inline bool place_overlaps(struct place_on_disk place, uint64_t offset, uint64_t length)
{
    return place.length && offset < place.offset + place.length && place.offset < offset + length;
}

/* Any bytes of a data member. False if they lie past its end, or cannot be read. Waits. */
bool member_read_bytes(struct array *array, const struct member *member, uint64_t offset,
                       size_t length, uint8_t *bytes);
/* The filesystem that begins at byte `start`. Waits. */
struct filesystem filesystem_find(struct array *array, const struct member *member, uint64_t start);
/* Adds the rows that hold the latest records of its log, if it has one. Waits. */
void filesystem_list_log_head(const struct filesystem *filesystem, struct array *array,
                              const struct member *member, struct ranges *rows);
