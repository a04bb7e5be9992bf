/* Moves pages of records between the cache and their copies on the metadata devices. Calls wait. */
#pragma once

#include "records/records.h"

#define PAGES_AT_ONCE 448 /* counting each copy: under half of the smallest arena */

/* Reads every copy of the pages, which are in order, and keeps the newest intact one of each
 * record. */
void pages_load(struct array *array, struct page **pages, unsigned count);
/* Writes the granules that are owed now and the pages that are dirty now, but does not flush their
 * last copies. -1 if the array is suspended. */
int records_store(struct array *array);
