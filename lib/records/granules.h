/*
 * Granules whose rows have just got records. Their empty records are not kept in memory: a
 * granule is *owed* until a checkpoint has written them, or, if it is sparse, its index pages.
 * Meanwhile its pages are neither read nor stored. Loop thread only.
 */
#pragma once

#include "membership/array.h"

struct owed_granule {
    uint64_t first_page, end_page;
    uint64_t txn; /* of its empty records */
    STAILQ_ENTRY(owed_granule) link;
};

uint64_t granule_rows(const struct array *array);
/* How many may be owed before a first write to another has to wait. */
size_t granules_most_owed(const struct array *array);
/* Gives the row's granule its bit, and owes it. Does not wait. */
void granule_record(struct array *array, uint64_t row);
/* NULL unless the page is in one. */
const struct owed_granule *granule_owed(const struct array *array, uint64_t page);
/* Writes those that are owed now, but for their dirty pages. Does not flush. Waits. */
int granules_write(struct array *array);
void granules_free(struct array *array);
