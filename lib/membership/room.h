/* Whether the parity members have room for more rows. Nothing here waits. */
#pragma once

#include "layout/copy_area.h"
#include "membership/array.h"

/* A parity member's entry, as it would be with records for that many rows. */
struct entry entry_grown(const struct array *array, const struct member *member, uint64_t rows);
/* The first of a parity member's block devices that is too small, or NULL. */
const struct disk *disk_too_small(const struct array *array, const struct member *member,
                                  uint64_t rows, uint64_t *need);
/* Whether no block device is too small. */
bool parity_fits(const struct array *array, uint64_t rows);

/* Where its metadata device keeps copies of the data members' ends. */
struct area copies_area_of(const struct array *array, const struct member *member);
