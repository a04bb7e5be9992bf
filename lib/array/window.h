/* The records of some rows of one zone, in memory. Owned by one pass, whose fibers share it. */
#pragma once

#include "array/labels.h"
#include "array/marks.h"

/* Start from zeros. Loop thread only. */
struct window {
    struct array *array;
    uint64_t first_page, first, end; /* whole pages of rows */
    unsigned pages, per_page;
    struct block_record *blocks;
    uint64_t *batches; /* by row; 0 if it has no record */
    bool dirty[ZONE_PAGES];

    /* Of the copies that were read. */
    bool uneven[ZONE_PAGES];         /* some copy in the page is damaged or out of date */
    unsigned bad_copies[MAX_PARITY]; /* pages with a damaged record, by home */
    unsigned unrecorded;             /* rows with no valid copy, which count as unprotected */
};

/* Reads every copy, and keeps the newest valid one of each record. Loads rows from `first` up to
 * `end` or the end of the zone. Waits. Halts the array if no home answers. */
int window_load(struct window *window, struct array *array, uint64_t first, uint64_t end);
void window_free(struct window *window);

struct block_record *window_row(const struct window *window, uint64_t row);
/* Call it after changing a row's record. */
void window_touch(struct window *window, uint64_t row);
void window_encode_page(const struct window *window, uint64_t page, uint8_t *bytes);
/* Writes the dirty pages to every active home, durably. Waits. No row may change meanwhile. */
int window_store(struct window *window);
bool window_is_dirty(const struct window *window);
