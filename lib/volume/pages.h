/*
 * Pages of records, cached. A page changes only after the journal has the change. Loop thread only.
 */
#pragma once

#include "volume/volume.h"

struct page {
    uint64_t number;
    unsigned holds;
    bool loading, dirty;
    LIST_ENTRY(page) in_bucket;
    TAILQ_ENTRY(page) in_list;
    uint64_t *batches; /* by row */
    struct block_record blocks[];
};

void cache_init(struct volume *volume);
/* Before any row is changed. Waits. */
int cache_start(struct volume *volume);
void cache_free(struct volume *volume);
/* Forgets the clean pages, so that they are read and checked again. */
void cache_drop(struct volume *volume);
/* Rows without records are unwritten in a striped array, and unprotected in an inplace one. */
bool cache_is_recorded(const struct volume *volume, uint64_t row);
/* The rows from `row` up to this one are alike in that. */
uint64_t cache_stretch_end(const struct volume *volume, uint64_t row);
/* Writes the granules that are owed now and the pages that are dirty now, but does not flush their
 * last copies. Waits. */
int cache_store(struct volume *volume);

/* Of a row that has no record yet. */
struct block_record empty_block(const struct array *array);
/* NULL unless it is in memory. Neither holds it nor waits. */
struct page *page_find(const struct volume *volume, uint64_t number);
/* Holds a page in memory. Waits. NULL if the array is halted. */
struct page *page_get(struct volume *volume, uint64_t number);
void page_put(struct volume *volume, struct page *page);
struct block_record *page_row(const struct volume *volume, struct page *page, uint64_t row);
uint64_t page_batch(const struct volume *volume, const struct page *page, uint64_t row);
/* These two need the page held, and do not wait. */
void page_apply(struct volume *volume, struct page *page, uint64_t row, uint64_t batch,
                const struct block_record *blocks);
void page_dirty(struct volume *volume, struct page *page);
