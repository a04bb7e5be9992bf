/* Blank means zeros wherever sampled: a MiB at each end, and places between. Both calls wait. */
#pragma once

#include "array/array.h"

/* 1 if it is blank, 0 if not, or -errno. */
int disk_is_blank(struct array_env *env, struct disk *disk);
/* Zeroes the places that are sampled, labels and signatures among them, and flushes. */
int disk_make_blank(struct array_env *env, struct disk *disk);
