/* The room that the copies of the ends take in a metadata device. Everything here waits. Loop
 * thread only. */
#pragma once

#include "ends/partitions.h"
#include "layout/copy_area.h"

/* Of a data member. One that cannot be read has only its own start. */
void copies_find_partitions(struct array *array, const struct member *member,
                            struct partitions *partitions);
/* The area for `count` blocks, or for as many as fit, that stays free when parity grows to `rows`.
 * Does not wait. */
struct area copies_plan_area(const struct array *array, const struct member *member, unsigned count,
                             uint64_t rows);
/* Extends the metadata devices that are files, where that area would be too small. Those then need
 * their labels written before the area is. One that cannot grow keeps what fits. */
void copies_extend_files(struct array *array, unsigned count, uint64_t rows);
/* Whether growing to `rows` would take some of the member's area. Does not wait. */
bool copies_are_in_the_way(const struct array *array, const struct member *member, uint64_t rows);

/* Each zeroes and flushes, and returns 0 or -errno. First the slots of `area` outside `except`. */
int copies_erase(struct array *array, struct disk *metadev, struct area area, struct area except);
/* Everywhere on a parity member that the ends may be read: in copies, the log and the parity. */
int copies_erase_traces(struct array *array, const struct member *member);
