#include "volume/pages.h"

#include "array/marks.h"
#include "array/member.h"
#include "array/twin.h"
#include "volume/granules.h"

#define BUCKETS 16384
#define MIN_PAGES 128
#define STORE_PAGES 256

static unsigned per_page(const struct volume *volume)
{
    return records_per_page(volume->array->label);
}

static size_t page_bytes(const struct volume *volume)
{
    return sizeof(struct page) +
           per_page(volume) *
               (volume->array->columns * sizeof(struct block_record) + sizeof(uint64_t));
}

void cache_init(struct volume *volume)
{
    const struct array *array = volume->array;
    struct cache *cache = &volume->cache;

    cache->buckets = NEW(struct page_bucket, BUCKETS);
    cache->limit = MAX(array->env->cache_bytes / page_bytes(volume),
                       array->env->tuning.min_cache_pages ?: MIN_PAGES);
    TAILQ_INIT(&cache->clean);
    TAILQ_INIT(&cache->dirty);
    STAILQ_INIT(&cache->owed);
    memcpy(cache->map, label_map(array->label), array->label->map_bytes);
}

void cache_free(struct volume *volume)
{
    for (unsigned i = 0; i < BUCKETS; i++)
        for (struct page *page = LIST_FIRST(&volume->cache.buckets[i]), *next; page; page = next) {
            next = LIST_NEXT(page, in_bucket);
            free(page);
        }
    free(volume->cache.buckets);
    granules_free(volume);
}

static void evict_down_to(struct cache *cache, size_t count)
{
    for (struct page *page = TAILQ_FIRST(&cache->clean), *next; page && cache->count > count;
         page = next) {
        next = TAILQ_NEXT(page, in_list);
        TAILQ_REMOVE(&cache->clean, page, in_list);
        LIST_REMOVE(page, in_bucket);
        cache->count--;
        free(page);
    }
}

void cache_drop(struct volume *volume)
{
    evict_down_to(&volume->cache, 0);
}

bool cache_is_recorded(const struct volume *volume, uint64_t row)
{
    const struct label *label = volume->array->label;

    return row < label->recorded_rows ||
           (label->map_bytes && isset(volume->cache.map, row / granule_rows(volume)));
}

uint64_t cache_stretch_end(const struct volume *volume, uint64_t row)
{
    const struct label *label = volume->array->label;

    if (!label->map_bytes)
        return row < label->recorded_rows ? label->recorded_rows : UINT64_MAX;

    uint64_t end = round_up(row + 1, granule_rows(volume));

    return row < label->recorded_rows && !isset(volume->cache.map, row / granule_rows(volume))
               ? MIN(end, label->recorded_rows)
               : end;
}

struct block_record *page_row(const struct volume *volume, struct page *page, uint64_t row)
{
    return &page->blocks[row % per_page(volume) * volume->array->columns];
}

uint64_t page_batch(const struct volume *volume, const struct page *page, uint64_t row)
{
    return page->batches[row % per_page(volume)];
}

struct block_record empty_block(const struct array *array)
{
    return is_striped(array)
               ? (struct block_record){array->zero_sum, PRINT_NEVER_WRITTEN, BLOCK_UNWRITTEN}
               : (struct block_record){0};
}

struct page *page_find(const struct volume *volume, uint64_t number)
{
    struct page *page;

    LIST_FOREACH (page, &volume->cache.buckets[number % BUCKETS], in_bucket)
        if (page->number == number)
            break;
    return page;
}

/* Holds it. A new one is as if it had no records. */
static struct page *find_or_add(struct volume *volume, uint64_t number, bool *added)
{
    const struct array *array = volume->array;
    struct cache *cache = &volume->cache;
    size_t blocks = (size_t)per_page(volume) * array->columns;
    struct page *page = page_find(volume, number);

    *added = !page;
    if (page) {
        if (!page->holds++ && !page->dirty)
            TAILQ_REMOVE(&cache->clean, page, in_list);
        return page;
    }
    if (cache->count >= cache->limit && !TAILQ_EMPTY(&cache->clean))
        REACHED(array->env, evictions);
    evict_down_to(cache, cache->limit - 1);
    page = must(calloc(1, page_bytes(volume)));
    page->number = number;
    page->holds = 1;
    page->batches = (uint64_t *)&page->blocks[blocks];
    for (size_t i = 0; i < blocks; i++)
        page->blocks[i] = empty_block(array);
    LIST_INSERT_HEAD(&cache->buckets[number % BUCKETS], page, in_bucket);
    cache->count++;
    return page;
}

void page_put(struct volume *volume, struct page *page)
{
    if (!--page->holds && !page->dirty)
        TAILQ_INSERT_TAIL(&volume->cache.clean, page, in_list);
}

void page_dirty(struct volume *volume, struct page *page)
{
    if (page->dirty || !cache_is_recorded(volume, page->number * per_page(volume)))
        return;
    page->dirty = true;
    volume->cache.dirty_count++;
    TAILQ_INSERT_TAIL(&volume->cache.dirty, page, in_list);
}

/* The copies of one page, as they were read. */
struct copies {
    unsigned count;
    uint8_t *bytes;                       /* and one page more */
    struct member *homes[2 * MAX_PARITY]; /* NULL if it was not asked */
    int errors[2 * MAX_PARITY];
    bool bad[2 * MAX_PARITY], uneven;
};

static void read_copies(struct array *array, uint64_t number, struct copies *copies)
{
    struct group group = {.io = &array->env->io};

    for (unsigned i = 0; i < copies->count; i++) {
        unsigned column;
        uint64_t offset = geometry_page_place(array->label, number, i, &column);

        if (!holds_records(array, &array->members[column]))
            continue;
        copies->homes[i] = &array->members[column];
        group_read(&group, copies->homes[i]->home, copies->bytes + i * PAGE_BYTES, offset,
                   PAGE_BYTES, &copies->errors[i]);
    }
    group_wait(&group);
}

/* A damaged copy gives way to the second meta file's, if that has more intact records. Otherwise a
 * meta file that was zeroed would pass for unsynced, and the page would be stored over both. */
static void ask_twins(struct array *array, uint64_t number, struct copies *copies)
{
    uint8_t *other = copies->bytes + copies->count * PAGE_BYTES;

    for (unsigned i = 0; i < copies->count; i++) {
        struct disk *twin = copies->homes[i] ? twin_in_step(array, copies->homes[i]) : NULL;
        uint8_t *own = copies->bytes + i * PAGE_BYTES;
        unsigned column;

        if (!twin || copies->errors[i])
            continue;

        unsigned intact = records_intact(array->label, number, own);
        uint64_t offset = geometry_page_place(array->label, number, i, &column);

        if (intact < records_per_page(array->label) &&
            !disk_read(twin, other, offset, PAGE_BYTES) &&
            records_intact(array->label, number, other) > intact) {
            memcpy(own, other, PAGE_BYTES);
            copies->bad[i] = copies->uneven = true;
        }
    }
}

/* With no intact copy, a striped row is lost: a damaged record must not pass for unwritten. */
static void merge_row(struct volume *volume, struct page *page, uint64_t row, struct copies *copies)
{
    struct array *array = volume->array;
    struct block_record *merged = page_row(volume, page, row);
    uint64_t *newest = &page->batches[row % per_page(volume)];
    bool seen = false;

    for (unsigned i = 0; i < copies->count; i++) {
        const uint8_t *bytes = copies->bytes + i * PAGE_BYTES + record_offset(array->label, row);
        struct block_record blocks[MAX_COLUMNS];
        uint64_t batch;

        if (!copies->homes[i])
            continue;
        if (copies->errors[i] || !record_decode(array->label, row, bytes, &batch, blocks)) {
            copies->bad[i] = copies->uneven = true;
            continue;
        }
        batch_seen(array, batch);
        copies->uneven |= seen && batch != *newest;
        if (!seen || batch > *newest) {
            *newest = batch;
            memcpy(merged, blocks, array->columns * sizeof *blocks);
        }
        seen = true;
    }
    for (unsigned c = 0; !seen && is_striped(array) && c < array->k; c++)
        merged[c] = (struct block_record){array->zero_sum, PRINT_NONE, BLOCK_VOID};
    if (!seen) {
        zone_mark(array, row);
        volume->marks++;
    }
}

static void load(struct volume *volume, struct page *page)
{
    struct array *array = volume->array;
    struct copies copies = {.count = geometry_page_copies(array->label)};
    struct faults faults = {0};
    uint64_t first = page->number * per_page(volume);
    bool writes = array->volume == volume;
    size_t size = (copies.count + 1) * PAGE_BYTES;

    copies.bytes = share_take(array, &volume->metadata, array->env->metadata, size);
    read_copies(array, page->number, &copies);
    ask_twins(array, page->number, &copies);
    for (uint64_t row = first; row < MIN(first + per_page(volume), volume->rows); row++)
        if (cache_is_recorded(volume, row))
            merge_row(volume, page, row, &copies);
    share_give(&volume->metadata, array->env->metadata, copies.bytes, size);
    for (unsigned i = 0; writes && i < copies.count; i++)
        if (copies.errors[i] && !disk_answers(array, copies.homes[i]->home))
            faults.home[copies.homes[i]->column] = copies.errors[i];
        else if (copies.bad[i])
            volume->cache.bad_copies[copies.homes[i]->column]++;
    if (writes && !faults_settle(array, &faults) && copies.uneven)
        page_dirty(volume, page);
}

struct page *page_get(struct volume *volume, uint64_t number)
{
    struct array *array = volume->array;
    bool added;
    struct page *page = find_or_add(volume, number, &added);
    const struct owed_granule *owed = added ? granule_owed(volume, number) : NULL;

    for (unsigned i = 0; owed && i < per_page(volume); i++)
        page->batches[i] = owed->batch;
    if (added && !owed && cache_is_recorded(volume, number * per_page(volume))) {
        page->loading = true;
        load(volume, page);
        page->loading = false;
        loop_wake(&volume->cache.loaded);
    }
    while (page->loading)
        loop_wait(array->loop, &volume->cache.loaded, NEVER);
    if (!array->halted)
        return page;
    page_put(volume, page);
    return NULL;
}

int cache_start(struct volume *volume)
{
    uint64_t boundary = volume->array->label->recorded_rows;

    if (boundary % per_page(volume) && boundary < volume->rows)
        volume->cache.boundary = page_get(volume, boundary / per_page(volume));
    return volume->array->halted ? -1 : 0;
}

void page_apply(struct volume *volume, struct page *page, uint64_t row, uint64_t batch,
                const struct block_record *blocks)
{
    struct array *array = volume->array;
    struct block_record *record = page_row(volume, page, row);

    if (!cache_is_recorded(volume, row))
        granule_record(volume, row);
    volume->marks += row_is_marked(array, record) || row_is_marked(array, blocks);
    if (row_is_marked(array, blocks))
        zone_mark(array, row);
    memcpy(record, blocks, array->columns * sizeof *blocks);
    page->batches[row % per_page(volume)] = batch;
    page_dirty(volume, page);
}

/* The first copy that counts, or one past the last. */
static unsigned leading_copy(const struct array *array, uint64_t number)
{
    unsigned copy = 0;

    for (unsigned column; copy < geometry_page_copies(array->label); copy++) {
        geometry_page_place(array->label, number, copy, &column);
        if (holds_records(array, &array->members[column]))
            break;
    }
    return copy;
}

/* Writes each page's leading copy, or else all its others. The leaders are chosen once, since a
 * home can fail or finish its rebuild between the two. */
static void write_copies(struct array *array, const uint64_t *numbers, const unsigned *leaders,
                         unsigned count, const uint8_t *bytes, bool leading, struct faults *faults)
{
    struct group group = {.io = &array->env->io};

    for (unsigned n = 0; n < count; n++)
        for (unsigned i = 0; i < geometry_page_copies(array->label); i++) {
            unsigned column;
            uint64_t offset = geometry_page_place(array->label, numbers[n], i, &column);
            const struct member *member = &array->members[column];

            if (member->active && (i == leaders[n]) == leading)
                group_write(&group, member->home, bytes + n * PAGE_BYTES, offset, PAGE_BYTES,
                            &faults->home[column]);
        }
    group_wait(&group);
}

static void encode(const struct volume *volume, struct page *page, uint8_t *bytes)
{
    const struct label *label = volume->array->label;
    uint64_t first = page->number * per_page(volume);

    memset(bytes, 0, PAGE_BYTES);
    for (uint64_t row = first; row < first + per_page(volume); row++)
        record_encode(label, row, page_batch(volume, page, row), page_row(volume, page, row),
                      bytes + record_offset(label, row));
}

/* Takes the oldest dirty page, and holds it as clean. One whose granule is owed would later be
 * overwritten with empty records, so it goes to the back instead, and this returns NULL. */
static struct page *take_dirty(struct volume *volume)
{
    struct cache *cache = &volume->cache;
    struct page *page = TAILQ_FIRST(&cache->dirty);

    TAILQ_REMOVE(&cache->dirty, page, in_list);
    if (granule_owed(volume, page->number)) {
        TAILQ_INSERT_TAIL(&cache->dirty, page, in_list);
        return NULL;
    }
    cache->dirty_count--;
    page->dirty = false;
    page->holds++;
    return page;
}

/* One copy is durable before the others are touched, so a power cut cannot tear them all. */
static int store_some(struct volume *volume, unsigned most)
{
    struct array *array = volume->array;
    struct page *pages[STORE_PAGES];
    uint64_t numbers[STORE_PAGES];
    unsigned leaders[STORE_PAGES];
    struct faults faults = {0};
    uint8_t *bytes = share_take(array, &volume->metadata, array->env->metadata, most * PAGE_BYTES);
    unsigned count = 0;

    for (unsigned n = 0; n < most; n++) {
        if (!(pages[count] = take_dirty(volume)))
            continue;
        numbers[count] = pages[count]->number;
        leaders[count] = leading_copy(array, numbers[count]);
        encode(volume, pages[count], bytes + count * PAGE_BYTES);
        count++;
    }
    write_copies(array, numbers, leaders, count, bytes, true, &faults);
    faults_flush_homes(array, &faults);
    write_copies(array, numbers, leaders, count, bytes, false, &faults);
    share_give(&volume->metadata, array->env->metadata, bytes, most * PAGE_BYTES);

    int result = faults_settle(array, &faults);

    for (unsigned n = 0; n < count; n++)
        page_put(volume, pages[n]);
    return result;
}

int cache_store(struct volume *volume)
{
    if (granules_write(volume))
        return -1;
    for (size_t left = volume->cache.dirty_count; left; left -= MIN(left, STORE_PAGES))
        if (volume->array->halted || store_some(volume, (unsigned)MIN(left, STORE_PAGES)))
            return -1;
    return 0;
}
