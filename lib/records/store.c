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
static void take_dirty(struct page_store *store)
{
    struct records *records = store->array->records;
    struct page *page = TAILQ_FIRST(&records->dirty);

    TAILQ_REMOVE(&records->dirty, page, in_list);
    if (granule_owed(store->array, page->number)) {
        TAILQ_INSERT_TAIL(&records->dirty, page, in_list);
        return;
    }
    records->dirty_count--;
    page->dirty = page->uneven = false;
    page->holds++;
    store->pages[store->count++] = page;
}

static int compare_pages(const void *a, const void *b)
{
    uint64_t left = (*(struct page *const *)a)->number, right = (*(struct page *const *)b)->number;

    return (left > right) - (left < right);
}

/* The copies go in two waves with a flush between, so a power cut cannot tear them all. The waves
 * are chosen once, since a metadata device can fail or finish its rebuild between the waves. */
static int store_some(struct array *array, unsigned most, bool *indexes_changed)
{
    struct page_store store = {.array = array};
    bool any_new = false;

    store.bytes =
        share_take(array, &array->records->share, array->env->metadata, most * PAGE_BYTES);
    for (unsigned n = 0; n < most; n++)
        take_dirty(&store);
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
    *indexes_changed |= any_new;
    return result;
}

static int store_dirty(struct array *array, bool *indexes_changed)
{
    for (size_t left = array->records->dirty_count; left; left -= MIN(left, ZONE_PAGES))
        if (array->view->suspended ||
            store_some(array, (unsigned)MIN(left, ZONE_PAGES), indexes_changed))
            return -1;
    return 0;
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
