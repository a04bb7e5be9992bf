/* Blank means zeros wherever sampled: a MiB at each end, and places between. Calls wait. */
#pragma once

#include "array/array.h"

#define ZEROS_STEP_BYTES (256 * MIB)

/* 1 if it is blank, 0 if not, or -errno. */
int disk_is_blank(struct array_env *env, struct disk *disk);
/* The same, but not counting the start of either label's area, where a write may have been torn. */
int disk_is_blank_but_for_labels(struct array_env *env, struct disk *disk, size_t label_bytes);
/* Likewise for every byte of one step from `offset`. Holes are not read. */
int disk_is_zeros(struct array_env *env, struct disk *disk, uint64_t offset);
/* Zeroes the places that are sampled, labels and signatures among them, and flushes. */
int disk_make_blank(struct array_env *env, struct disk *disk);
