/* Writes dirty pages to their copies. */
#include "device/run.h"
#include "layout/geometry.h"
#include "membership/access.h"
#include "membership/quorum.h"
#include "records/granules.h"
#include "records/page_sums.h"
#include "records/pages.h"
#include "records/sparse.h"

#include <xxhash.h>

/* A shard's clients wait while it encodes pages. */
#define SHARD_PAGES 64

/* The pages that are to be stored from some of the caches. */
struct backlog {
    struct array *array;
    unsigned first, end; /* the caches */
    size_t left[MAX_SHARDS];
    bool indexes_changed;
    int result;
};

struct page_store {
    struct array *array;
    struct page *pages[ZONE_PAGES];
    uint32_t first_waves[ZONE_PAGES]; /* a bit for each copy */
    unsigned count;
    uint8_t *bytes;
    struct faults faults;
};

/*
 * Which copies are written first. Each wave must leave out a copy that counts. A metadata device
 * with two copies can stand alone, so it has one in each wave. Otherwise the devices with even
 * numbers go first, so that neighbouring pages are one request; and if that does not divide the
 * copies that count, only the first of those does.
 */
static uint32_t choose_first_wave(const struct array *array, uint64_t number)
{
    uint32_t counting = 0, even = 0;

    if (array->layout->copies_per_metadev > 1)
        return (1U << (array->columns - array->first_metadev)) - 1;
    for (unsigned copy = 0, metadev; copy < geometry_page_copies(array->label); copy++) {
        geometry_page_place(array->label, number, copy, &metadev);
        counting |= (uint32_t)holds_records(array, &array->members[metadev]) << copy;
        even |= (uint32_t)(metadev % 2 == 0) << copy;
    }
    return counting & even && counting & ~even ? even : counting & -counting;
}

static void write_wave(struct page_store *store, bool first)
{
    struct array *array = store->array;
    struct group group = {.io = &array->env->io};
    struct run runs[MAX_COLUMNS];

    FOR_EACH_METADEV (array, member)
        runs[member->index] = (struct run){.group = &group,
                                           .disk = member->metadev,
                                           .result = &store->faults.metadev[member->index],
                                           .writing = true};
    for (unsigned n = 0; n < store->count; n++)
        for (unsigned copy = 0, metadev; copy < geometry_page_copies(array->label); copy++) {
            uint64_t offset =
                geometry_page_place(array->label, store->pages[n]->number, copy, &metadev);

            if (array->members[metadev].active && !store->faults.metadev[metadev] &&
                (store->first_waves[n] >> copy & 1) == first)
                run_add(&runs[metadev], store->bytes + n * PAGE_BYTES, offset, PAGE_BYTES);
        }
    FOR_EACH_METADEV (array, member)
        run_end(&runs[member->index]);
    group_wait(&group);
}

/* Takes the oldest dirty page, and holds it as clean. One whose granule is owed would later be
 * overwritten with empty records, so it goes to the back instead. */
static void take_dirty(struct page_store *store, struct cache *cache)
{
    struct page *page = TAILQ_FIRST(&cache->dirty);

    TAILQ_REMOVE(&cache->dirty, page, in_list);
    if (granule_owed(store->array, page->number)) {
        TAILQ_INSERT_TAIL(&cache->dirty, page, in_list);
        return;
    }
    cache->dirty_count--;
    page->dirty = page->uneven = false;
    page->holds++;
    store->pages[store->count++] = page;
}

/* From the caches in turn, since neighbours on the disks lie in several. */
static void take_backlog(struct page_store *store, struct backlog *backlog, unsigned most)
{
    for (unsigned n = backlog->first; most; n = n + 1 < backlog->end ? n + 1 : backlog->first)
        if (backlog->left[n]) {
            take_dirty(store, &store->array->records->caches[n]);
            backlog->left[n]--;
            most--;
        }
}

static int compare_pages(const void *a, const void *b)
{
    uint64_t left = (*(struct page *const *)a)->number, right = (*(struct page *const *)b)->number;

    return (left > right) - (left < right);
}

/* The copies go in two waves with a flush between, so a power cut cannot tear them all. The waves
 * are chosen once, since a metadata device can fail or finish its rebuild between the waves. */
static int store_some(struct backlog *backlog, unsigned most)
{
    struct array *array = backlog->array;
    struct page_store store = {.array = array};
    bool any_new = false;

    store.bytes =
        share_take(array, &array->records->share, array->env->metadata, most * PAGE_BYTES);
    take_backlog(&store, backlog, most);
    qsort(store.pages, store.count, sizeof(struct page *), compare_pages);
    for (unsigned n = 0; n < store.count; n++) {
        uint64_t number = store.pages[n]->number;
        uint8_t *bytes = store.bytes + n * PAGE_BYTES;

        store.first_waves[n] = choose_first_wave(array, number);
        records_encode_page(array, number, bytes);
        page_sum_remember(&array->records->sums, number, XXH3_64bits(bytes, PAGE_BYTES));
        any_new |= store.pages[n]->presence == PAGE_NEW;
    }
    write_wave(&store, true);
    faults_flush_metadevs(array, &store.faults);
    write_wave(&store, false);
    share_give(&array->records->share, array->env->metadata, store.bytes, most * PAGE_BYTES);
    if (any_new)
        faults_flush_metadevs(array, &store.faults);

    int result = faults_fail_members(array, &store.faults);

    for (unsigned n = 0; n < store.count; n++) {
        if (!result && store.pages[n]->presence == PAGE_NEW)
            page_note_present(array, store.pages[n]);
        page_put(array, store.pages[n]);
    }
    backlog->indexes_changed |= any_new;
    if (loop_shard(array->loop))
        REACHED(array->env, shard_stores);
    return result;
}

static void store_backlog(void *arg)
{
    struct backlog *backlog = arg;
    struct array *array = backlog->array;
    size_t left = 0;

    for (unsigned n = backlog->first; n < backlog->end; n++)
        left += backlog->left[n] = array->records->caches[n].dirty_count;
    while (left && !backlog->result) {
        unsigned most = (unsigned)MIN(left, loop_shard(array->loop) ? SHARD_PAGES : ZONE_PAGES);

        backlog->result = array->view->suspended ? -1 : store_some(backlog, most);
        left -= most;
    }
}

static void store_on_shard(void *all, unsigned n)
{
    struct backlog *whole = all;
    struct backlog own = {.array = whole->array, .first = n, .end = n + 1};

    loop_share(own.array->loop);
    run_on_shard(own.array, n + 1, store_backlog, &own);
    whole->indexes_changed |= own.indexes_changed;
    whole->result |= own.result;
}

static int store_dirty(struct array *array, bool *indexes_changed)
{
    struct backlog backlog = {.array = array, .end = array->records->cache_count};

    if (array->records->on_shards)
        parallel(array->loop, backlog.end, store_on_shard, &backlog);
    else
        store_backlog(&backlog);
    *indexes_changed |= backlog.indexes_changed;
    return backlog.result;
}

/* Pages that are new in the second round have changed since the call, so their index pages can wait
 * for the next. */
int records_store(struct array *array)
{
    bool indexes_changed = false;

    assert(array->view->writing && !array->view->read_only);
    if (granules_write(array) || store_dirty(array, &indexes_changed))
        return -1;
    return indexes_changed ? store_dirty(array, &indexes_changed) : 0;
}
