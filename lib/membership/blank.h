/* Blank means zeros wherever sampled: a MiB at each end, and places between. Calls wait. */
#pragma once

#include "membership/env.h"

struct zeros_scan {
    uint64_t offset; /* the next to look at */
    uint64_t end;    /* 0, or where it may stop */
    uint64_t read_bytes;
};

/* "is blank", or where the samples are not all of the disk, words that say so. Does not wait. */
const char *blank_words(const struct disk *disk);
/* 1 if it is blank, 0 if not, or -errno. */
int disk_is_blank(struct array_env *env, struct disk *disk);
/* The same, but not counting the start of either label's area, where a write may have been torn. */
int disk_is_blank_but_for_labels(struct array_env *env, struct disk *disk, size_t label_bytes);
/* Likewise for every byte of the scan's next step, which is short. Holes are not read. */
int disk_scan_zeros(struct array_env *env, struct disk *disk, struct zeros_scan *scan);
/* Zeroes the places that are sampled, labels and signatures among them, and flushes. */
int disk_make_blank(struct array_env *env, struct disk *disk);
