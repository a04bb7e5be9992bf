#include "records/records.h"

#include "layout/geometry.h"
#include "records/granules.h"
#include "records/marks.h"
#include "records/pages.h"
#include "records/read_ahead.h"
#include "records/sparse.h"

#define BUCKETS 16384
#define MIN_PAGES 128
#define SUMS_A_PAGE 32 /* remembered for each that the cache holds: a tenth of its room */

static unsigned per_page(const struct array *array)
{
    return records_per_page(array->label);
}

static size_t index_bytes(const struct array *array)
{
    return round_up(sparse_span(array), 64) / CHAR_BIT;
}

static size_t page_bytes(const struct array *array)
{
    return sizeof(struct page) + index_bytes(array) +
           per_page(array) * (array->columns * sizeof(struct block_record) + sizeof(uint64_t));
}

static void deal_pages(struct records *records, unsigned caches, unsigned unit_pages,
                       unsigned page_rows)
{
    assert(!records_count(records));
    records->cache_count = caches;
    records->unit_pages = unit_pages;
    records->unit_rows = (uint64_t)unit_pages * page_rows;
    records->bucket_count = round_down(BUCKETS, (uint64_t)caches * unit_pages);
    records->on_shards = false;
}

struct records *records_new(void)
{
    struct records *records = NEW(struct records, 1);

    records->buckets = NEW(struct page_bucket, BUCKETS);
    for (unsigned n = 0; n < MAX_SHARDS; n++) {
        TAILQ_INIT(&records->caches[n].clean);
        TAILQ_INIT(&records->caches[n].dirty);
    }
    STAILQ_INIT(&records->owed);
    deal_pages(records, 1, 1, 1);
    return records;
}

void records_free(struct records *records)
{
    assert(!records_count(records));
    free(records->buckets);
    free(records);
}

size_t records_count(const struct records *records)
{
    size_t count = 0;

    for (unsigned n = 0; n < records->cache_count; n++)
        count += records->caches[n].count;
    return count;
}

/* Of a page that is not held. */
static void remove_page(struct cache *cache, struct page *page)
{
    TAILQ_REMOVE(page->dirty ? &cache->dirty : &cache->clean, page, in_list);
    LIST_REMOVE(page, in_bucket);
    cache->dirty_count -= page->dirty;
    cache->count--;
}

static void discard(struct cache *cache, struct page *page)
{
    remove_page(cache, page);
    free(page);
}

static void evict_down_to(struct cache *cache, struct pages *list, size_t count)
{
    for (struct page *page = TAILQ_FIRST(list), *next; page && cache->count > count; page = next) {
        next = TAILQ_NEXT(page, in_list);
        discard(cache, page);
    }
}

void records_drop_clean(struct array *array)
{
    struct records *records = array->records;

    for (unsigned n = 0; n < records->cache_count; n++)
        evict_down_to(&records->caches[n], &records->caches[n].clean, 0);
    if (records->sums.count)
        memset(records->sums.slots, 0, records->sums.count * sizeof *records->sums.slots);
}

void records_open(struct array *array, unsigned group_rows)
{
    struct records *records = array->records;
    uint64_t pages = divide_up(geometry_rows(array->label), per_page(array));
    unsigned caches = array->layout->bare_data ? 1 : MAX(loop_shards(array->loop), 1);
    unsigned unit_pages = 1;

    while (unit_pages * per_page(array) % group_rows)
        unit_pages++;
    deal_pages(records, caches, unit_pages, per_page(array));
    records->limit = round_up(
        MAX(array->env->cache_bytes / (page_bytes(array) + SUMS_A_PAGE * sizeof(struct page_sum)),
            array->env->tuning.min_cache_pages ?: MIN_PAGES),
        caches);
    records->sums.count =
        round_up(MIN(records->limit * SUMS_A_PAGE, pages), (uint64_t)caches * unit_pages);
    records->sums.slots = NEW(struct page_sum, records->sums.count);
    if (sparse_span(array))
        records->full_spans = NEW(uint8_t, pages / sparse_span(array) / CHAR_BIT + 1);
    records->retiring = array->label->retired;
    records->changed_marks++;
    memcpy(records->map, label_map(array->label), array->label->map_bytes);
}

void records_close(struct array *array)
{
    struct records *records = array->records;

    if (records->boundary)
        page_put(array, records->boundary);
    records->boundary = NULL;
    for (unsigned n = 0; n < records->cache_count; n++)
        evict_down_to(&records->caches[n], &records->caches[n].dirty, 0);
    records_drop_clean(array);
    granules_free(array);
    free(records->sums.slots);
    records->sums = (struct page_sums){0};
    free(records->full_spans);
    records->full_spans = NULL;
    deal_pages(records, 1, 1, 1);
}

static bool is_mapped(const struct array *array, uint64_t row)
{
    return array->label->map_bytes &&
           row / granule_rows(array) < (uint64_t)array->label->map_bytes * CHAR_BIT &&
           isset(array->view->online ? array->records->map : label_map(array->label),
                 row / granule_rows(array));
}

bool row_is_recorded(const struct array *array, uint64_t row)
{
    return row < array->label->recorded_rows || is_mapped(array, row);
}

uint64_t count_recorded_rows(const struct array *array, uint64_t first, uint64_t end)
{
    uint64_t rows = 0;

    for (uint64_t row = first, next; row < end; row = next) {
        next = MIN(recorded_stretch_end(array, row), end);
        rows += row_is_recorded(array, row) ? next - row : 0;
    }
    return rows;
}

uint64_t recorded_stretch_end(const struct array *array, uint64_t row)
{
    uint64_t boundary = array->label->recorded_rows;
    uint64_t end = array->label->map_bytes ? round_up(row + 1, granule_rows(array)) : UINT64_MAX;

    return row < boundary && !is_mapped(array, row) ? MIN(end, boundary) : end;
}

struct block_record empty_block(const struct array *array)
{
    return array->layout->thin
               ? (struct block_record){array->zero_sum, FINGERPRINT_NEVER_WRITTEN, BLOCK_UNWRITTEN}
               : (struct block_record){0};
}

static struct page_bucket *bucket_of(const struct array *array, uint64_t number)
{
    return &array->records->buckets[number % array->records->bucket_count];
}

struct page *page_find(const struct array *array, uint64_t number)
{
    struct page *page;

    LIST_FOREACH (page, bucket_of(array, number), in_bucket)
        if (page->number == number)
            break;
    return page;
}

/* Zeroed. A full cache gives up the page that has been unused for longest. */
static struct page *page_room(struct array *array, struct cache *cache)
{
    size_t limit = array->records->limit / array->records->cache_count;

    evict_down_to(cache, &cache->clean, limit);

    struct page *page = TAILQ_FIRST(&cache->clean);

    if (!page || cache->count < limit)
        return must(calloc(1, page_bytes(array)));
    REACHED(array->env, evictions);
    remove_page(cache, page);
    return memset(page, 0, page_bytes(array));
}

/* It is held, and as if its rows had no records. */
static struct page *page_add(struct array *array, uint64_t number)
{
    struct cache *cache = cache_of(array, number);
    const struct owed_granule *owed = granule_owed(array, number);
    size_t blocks = (size_t)per_page(array) * array->columns;
    struct page *page = page_room(array, cache);

    page->number = number;
    page->holds = 1;
    page->txns = (uint64_t *)&page->blocks[blocks];
    page->absent = (uint16_t *)&page->txns[per_page(array)];
    for (size_t i = 0; array->layout->thin && i < blocks; i++)
        page->blocks[i] = empty_block(array);
    for (unsigned i = 0; owed && i < per_page(array); i++)
        page->txns[i] = owed->txn;
    page->loading = !owed && row_is_recorded(array, number * per_page(array));
    if (!page->loading && page_is_index(array, number))
        memset(page->absent, 0xff, index_bytes(array));
    else if (!page->loading && sparse_span(array))
        page->presence = PAGE_ABSENT;
    LIST_INSERT_HEAD(bucket_of(array, number), page, in_bucket);
    cache->count++;
    return page;
}

void page_put(struct array *array, struct page *page)
{
    struct cache *cache = cache_of(array, page->number);

    assert(page->holds);
    if (--page->holds)
        return;
    if (!page->dirty)
        TAILQ_INSERT_TAIL(&cache->clean, page, in_list);
    if (!array->view->online)
        discard(cache, page);
}

void page_dirty(struct array *array, struct page *page)
{
    struct cache *cache = cache_of(array, page->number);

    assert(page->holds);
    if (page->presence == PAGE_ABSENT)
        page->presence = PAGE_NEW;
    if (page->dirty)
        return;
    page->dirty = true;
    cache->dirty_count++;
    TAILQ_INSERT_TAIL(&cache->dirty, page, in_list);
}

static void note_loaded(struct array *array, struct page *page)
{
    page->loading = false;
    loop_wake(&cache_of(array, page->number)->loaded);
}

static void finish_loading(struct array *array, struct page **pages, unsigned count)
{
    if (count)
        pages_load(array, pages, count);
    while (count)
        note_loaded(array, pages[--count]);
}

/* An index page is read by itself, since the pages after it wait for what it says. Reuses `pages`.
 */
static void load_missing(struct array *array, struct page **pages, unsigned count)
{
    unsigned present = 0;

    for (unsigned n = 0; n < count; n++) {
        struct page *page = pages[n];

        if (page_is_index(array, page->number)) {
            finish_loading(array, &page, 1);
        } else if (sparse_span(array) && page_is_absent(array, page->number)) {
            page->presence = PAGE_ABSENT;
            note_loaded(array, page);
        } else {
            pages[present++] = page;
        }
    }
    finish_loading(array, pages, present);
}

/* Holds the pages from `first` up to `end`, and reads those that nobody else has read or is
 * reading. */
static void get_pages(struct array *array, uint64_t first, uint64_t end)
{
    struct page *missing[ZONE_PAGES];
    unsigned count = 0;

    for (uint64_t number = first; number < end; number++) {
        struct page *page = page_find(array, number);

        if (page && !page->holds++ && !page->dirty)
            TAILQ_REMOVE(&cache_of(array, number)->clean, page, in_list);
        if (!page && (page = page_add(array, number))->loading)
            missing[count++] = page;
        if (count == ZONE_PAGES || (count && number + 1 == end)) {
            load_missing(array, missing, count);
            count = 0;
        }
    }
}

int records_hold(struct record_hold *hold, struct array *array, uint64_t first, uint64_t end)
{
    unsigned rows = per_page(array);
    bool unread = false;

    records_release(hold);
    *hold = (struct record_hold){array, round_down(first, rows), round_up(end, rows)};

    struct range held = {hold->first / rows, hold->end / rows};
    struct range read = pages_to_read(array, held);

    get_pages(array, read.start, read.end);
    for (uint64_t number = read.start; number < read.end; number++)
        if (number < held.start || number >= held.end)
            page_put(array, page_find(array, number));
    for (uint64_t number = held.start; number < held.end; number++) {
        const struct page *page = page_find(array, number);

        while (page->loading)
            loop_wait(array->loop, &cache_of(array, number)->loaded, NEVER);
        unread |= page->unread;
    }
    return unread || (array->view->online && array->view->suspended) ? -1 : 0;
}

int records_hold_zone(struct record_hold *hold, struct array *array, uint64_t first, uint64_t end)
{
    return records_hold(hold, array, first,
                        MIN(end, round_up(first + 1, geometry_zone_rows(array->label))));
}

void records_release(struct record_hold *hold)
{
    struct array *array = hold->array;

    for (uint64_t row = hold->first; row < hold->end; row += per_page(array))
        page_put(array, page_find(array, row / per_page(array)));
    *hold = (struct record_hold){0};
}

int records_hold_boundary(struct array *array)
{
    uint64_t row = array->label->recorded_rows;
    struct record_hold hold = {0};

    if (row % per_page(array) && row < geometry_rows(array->label)) {
        records_hold(&hold, array, row, row + 1);
        array->records->boundary = page_find(array, row / per_page(array));
    }
    return array->view->suspended ? -1 : 0;
}

static struct page *held_page(const struct array *array, uint64_t row)
{
    struct page *page = page_find(array, row / per_page(array));

    assert(page && page->holds);
    return page;
}

struct block_record *record_of(const struct array *array, uint64_t row)
{
    return &held_page(array, row)->blocks[row % per_page(array) * array->columns];
}

uint64_t record_txn(const struct array *array, uint64_t row)
{
    return held_page(array, row)->txns[row % per_page(array)];
}

static void note_change(struct array *array, uint64_t row, uint64_t txn,
                        const struct block_record *blocks)
{
    struct page *page = held_page(array, row);

    page->txns[row % per_page(array)] = txn;
    page_dirty(array, page);
    if (row_is_marked(array, blocks))
        zone_mark(array, row);
}

void record_apply(struct array *array, uint64_t row, uint64_t txn,
                  const struct block_record *blocks)
{
    struct block_record *record = record_of(array, row);

    assert(array->view->online);
    if (!row_is_recorded(array, row))
        granule_record(array, row);
    if (row_is_marked(array, record) || row_is_marked(array, blocks)) {
        assert(loop_is_exclusive(array->loop));
        array->records->changed_marks++;
    }
    memcpy(record, blocks, array->columns * sizeof *blocks);
    note_change(array, row, txn, blocks);
}

void record_touch(struct array *array, uint64_t row)
{
    assert(!array->view->online);
    note_change(array, row, next_txn(array), record_of(array, row));
}

void record_change(struct array *array, uint64_t row, const struct block_record *blocks)
{
    struct block_record *record = record_of(array, row);

    if (memcmp(record, blocks, array->columns * sizeof *blocks) == 0)
        return;
    memcpy(record, blocks, array->columns * sizeof *blocks);
    record_touch(array, row);
}

/* Offline, the job moves `recorded_rows` past the page once it is stored. */
void record_rewrite(struct array *array, uint64_t row)
{
    if (held_page(array, row)->presence != PAGE_ABSENT &&
        (!array->view->online || row_is_recorded(array, round_down(row, per_page(array)))))
        page_dirty(array, held_page(array, row));
}

void records_rewrite_uneven(const struct record_hold *hold)
{
    for (uint64_t row = hold->first; row < hold->end; row += per_page(hold->array))
        if (held_page(hold->array, row)->uneven)
            record_rewrite(hold->array, row);
}

void records_encode_page(const struct array *array, uint64_t number, uint8_t *bytes)
{
    const struct page *page = page_find(array, number);

    memset(bytes, 0, PAGE_BYTES);
    for (uint64_t i = 0, row = number * per_page(array); i < per_page(array); i++, row++) {
        struct block_record blocks[MAX_COLUMNS];

        memcpy(blocks, &page->blocks[i * array->columns], array->columns * sizeof *blocks);
        if (page_is_index(array, number))
            index_embed(array, page->absent, i, blocks);
        record_encode(array->label, row, page->txns[i], blocks,
                      bytes + record_offset(array->label, row));
    }
}
