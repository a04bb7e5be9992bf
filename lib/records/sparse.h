/*
 * Sparse granules. On large members a granule is megabytes of records, and writing them all would
 * make one small write to fresh space cost that much. So there only the *index page* is written:
 * the first page of each span of pages. Beside its own records, it has a bit for each other page of
 * the span, which is set while that page is *absent*. An absent page's rows are unwritten, and the
 * bytes in its place mean nothing.
 *
 * A bit is cleared only once every copy of its page is flushed, and it is never set again. So the
 * copies of an index page are merged by AND, and a damaged page cannot pass for an absent one.
 * docs/format.md gives the bytes. Loop thread only.
 */
#pragma once

#include "records/records.h"

#define MOST_INDEXED_PAGES 2048

/* The pages that one index page covers, or 0 if the array's granules are written whole. */
unsigned sparse_span(const struct array *array);
bool page_is_index(const struct array *array, uint64_t page);

/* Takes the bits out of one copy of the index page's `i`-th record. `seen`: another copy of it has
 * been merged before. Returns whether the two agree. */
bool index_merge(const struct array *array, struct page *index, unsigned i,
                 struct block_record *blocks, bool seen);
/* Puts the bits into the `i`-th record. NULL `absent` stands for all pages. */
void index_embed(const struct array *array, const uint16_t *absent, unsigned i,
                 struct block_record *blocks);

/* Of a recorded page that is no index page. Both may wait. */
bool page_is_absent(struct array *array, uint64_t page);
/* Every copy of a page that was absent is now durable. Its index page becomes dirty. */
void page_note_present(struct array *array, struct page *page);
