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

struct records *records_new(void)
{
    struct records *records = NEW(struct records, 1);

    records->buckets = NEW(struct page_bucket, BUCKETS);
    TAILQ_INIT(&records->clean);
    TAILQ_INIT(&records->dirty);
    STAILQ_INIT(&records->owed);
    return records;
}

void records_free(struct records *records)
{
    assert(!records->count);
    free(records->buckets);
    free(records);
}

/* Of a page that is not held. */
static void remove_page(struct records *records, struct page *page)
{
    TAILQ_REMOVE(page->dirty ? &records->dirty : &records->clean, page, in_list);
    LIST_REMOVE(page, in_bucket);
    records->dirty_count -= page->dirty;
    records->count--;
}

static void discard(struct records *records, struct page *page)
{
    remove_page(records, page);
    free(page);
}

static void evict_down_to(struct records *records, struct pages *list, size_t count)
{
    for (struct page *page = TAILQ_FIRST(list), *next; page && records->count > count;
         page = next) {
        next = TAILQ_NEXT(page, in_list);
        discard(records, page);
    }
}

void records_drop_clean(struct array *array)
{
    struct records *records = array->records;

    evict_down_to(records, &records->clean, 0);
    if (records->sums.count)
        memset(records->sums.slots, 0, records->sums.count * sizeof *records->sums.slots);
}

void records_open(struct array *array)
{
    struct records *records = array->records;
    uint64_t pages = divide_up(geometry_rows(array->label), per_page(array));

    assert(!records->count);
    records->limit =
        MAX(array->env->cache_bytes / (page_bytes(array) + SUMS_A_PAGE * sizeof(struct page_sum)),
            array->env->tuning.min_cache_pages ?: MIN_PAGES);
    records->sums.count = MIN(records->limit * SUMS_A_PAGE, pages);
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
    evict_down_to(records, &records->dirty, 0);
    records_drop_clean(array);
    granules_free(array);
    free(records->sums.slots);
    records->sums = (struct page_sums){0};
    free(records->full_spans);
    records->full_spans = NULL;
    assert(!records->count);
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

struct page *page_find(const struct array *array, uint64_t number)
{
    struct page *page;

    LIST_FOREACH (page, &array->records->buckets[number % BUCKETS], in_bucket)
        if (page->number == number)
            break;
    return page;
}

/* Zeroed. A full cache gives up the page that has been unused for longest. */
static struct page *page_room(struct array *array)
{
    struct records *records = array->records;

    evict_down_to(records, &records->clean, records->limit);

    struct page *page = TAILQ_FIRST(&records->clean);

    if (!page || records->count < records->limit)
        return must(calloc(1, page_bytes(array)));
    REACHED(array->env, evictions);
    remove_page(records, page);
    return memset(page, 0, page_bytes(array));
}

/* It is held, and as if its rows had no records. */
static struct page *page_add(struct array *array, uint64_t number)
{
    struct records *records = array->records;
    const struct owed_granule *owed = granule_owed(array, number);
    size_t blocks = (size_t)per_page(array) * array->columns;
    struct page *page = page_room(array);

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
    LIST_INSERT_HEAD(&records->buckets[number % BUCKETS], page, in_bucket);
    records->count++;
    return page;
}

void page_put(struct array *array, struct page *page)
{
    assert(page->holds);
    if (--page->holds)
        return;
    if (!page->dirty)
        TAILQ_INSERT_TAIL(&array->records->clean, page, in_list);
    if (!array->view->online)
        discard(array->records, page);
}

void page_dirty(struct array *array, struct page *page)
{
    assert(page->holds);
    if (page->presence == PAGE_ABSENT)
        page->presence = PAGE_NEW;
    if (page->dirty)
        return;
    page->dirty = true;
    array->records->dirty_count++;
    TAILQ_INSERT_TAIL(&array->records->dirty, page, in_list);
}

static void finish_loading(struct array *array, struct page **pages, unsigned count)
{
    if (count)
        pages_load(array, pages, count);
    while (count)
        pages[--count]->loading = false;
    loop_wake(&array->records->loaded);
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
            page->loading = false;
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
            TAILQ_REMOVE(&array->records->clean, page, in_list);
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
            loop_wait(array->loop, &array->records->loaded, NEVER);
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
    array->records->changed_marks += row_is_marked(array, record) || row_is_marked(array, blocks);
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
