#include "records/granules.h"

#include "device/run.h"
#include "layout/geometry.h"
#include "membership/quorum.h"
#include "records/marks.h"
#include "records/pages.h"
#include "records/sparse.h"

/* For each member. A disk writes that in a second or two, which bounds a checkpoint. */
#define MOST_OWED_BYTES (256 * MIB)
#define MOST_OWED 256

/* Where one copy of a page goes. */
struct place {
    uint64_t offset;
    unsigned metadev, page; /* the page counts from the first of those in hand */
};

uint64_t granule_rows(const struct array *array)
{
    return (uint64_t)array->label->granule_pages * records_per_page(array->label);
}

size_t granules_most_owed(const struct array *array)
{
    uint64_t pages = array->label->granule_pages / (sparse_span(array) ?: 1);
    uint64_t bytes = pages * PAGE_BYTES * geometry_page_copies(array->label) /
                     (array->columns - array->first_metadev);

    return array->env->tuning.most_owed_granules
               ?: MIN(divide_up(MOST_OWED_BYTES, MAX(bytes, 1)), MOST_OWED);
}

/* The transaction of its records is odd, as no entry's is, and later than any that an absent member
 * has. A page that also has earlier rows is in memory, and is stored like any other that
 * changes. */
void granule_record(struct array *array, uint64_t row)
{
    unsigned per_page = records_per_page(array->label);
    uint64_t number = row / granule_rows(array);
    uint64_t first = MAX(number * granule_rows(array), array->label->recorded_rows);
    uint64_t end = MIN((number + 1) * granule_rows(array), geometry_rows(array->label));
    struct owed_granule *granule = NEW(struct owed_granule, 1);

    assert(loop_is_exclusive(array->loop));
    *granule = (struct owed_granule){.first_page = divide_up(first, per_page),
                                     .end_page = divide_up(end, per_page),
                                     .txn = array->records->retiring | 1};
    setbit(array->records->map, number);
    STAILQ_INSERT_TAIL(&array->records->owed, granule, link);
    array->records->owed_count++;
    for (uint64_t at = first / per_page; at < granule->end_page; at++) {
        struct page *page = page_find(array, at);

        for (unsigned i = 0; page && i < per_page; i++)
            if (at * per_page + i >= first)
                page->txns[i] = granule->txn;
        if (!array->layout->thin)
            zone_mark(array, at * per_page);
    }
    if (first % per_page)
        page_dirty(array, array->records->boundary);
    REACHED(array->env, granules);
}

const struct owed_granule *granule_owed(const struct array *array, uint64_t page)
{
    const struct owed_granule *granule;

    STAILQ_FOREACH (granule, &array->records->owed, link)
        if (granule->first_page <= page && page < granule->end_page)
            break;
    return granule;
}

static int compare_places(const void *a, const void *b)
{
    const struct place *left = a, *right = b;

    if (left->metadev != right->metadev)
        return left->metadev < right->metadev ? -1 : 1;
    return (left->offset > right->offset) - (left->offset < right->offset);
}

/* In their order on each metadata device, so that they can be written in runs. */
static unsigned list_places(const struct array *array, uint64_t first, unsigned pages,
                            struct place *places)
{
    unsigned count = 0;

    for (unsigned n = 0; n < pages; n++) {
        const struct page *page = page_find(array, first + n);

        for (unsigned i = 0; !(page && page->dirty) && i < geometry_page_copies(array->label);
             i++) {
            places[count].page = n;
            places[count].offset =
                geometry_page_place(array->label, first + n, i, &places[count].metadev);
            count += array->members[places[count].metadev].active;
        }
    }
    qsort(places, count, sizeof *places, compare_places);
    return count;
}

static void encode_empty(const struct array *array, uint64_t page, uint64_t txn, uint8_t *bytes)
{
    const struct label *label = array->label;
    unsigned per_page = records_per_page(label);
    struct block_record blocks[MAX_COLUMNS];

    memset(bytes, 0, PAGE_BYTES);
    for (unsigned i = 0; i < per_page; i++) {
        uint64_t row = page * per_page + i;

        for (unsigned c = 0; c < array->columns; c++)
            blocks[c] = empty_block(array);
        if (page_is_index(array, page))
            index_embed(array, NULL, i, blocks);
        record_encode(label, row, txn, blocks, bytes + record_offset(label, row));
    }
}

/* No label has the granule yet, so a power cut may tear all the copies at once. */
static int write_some(struct array *array, uint64_t first, unsigned pages, uint64_t txn)
{
    size_t loan = (size_t)pages * geometry_page_copies(array->label) * PAGE_BYTES;
    uint8_t *bytes = share_take(array, &array->records->share, array->env->metadata, loan);
    struct place places[PAGES_AT_ONCE];
    const uint8_t *encoded[PAGES_AT_ONCE] = {0};
    unsigned count = list_places(array, first, pages, places);
    struct group group = {.io = &array->env->io};
    struct run run = {.group = &group, .writing = true};
    struct faults faults = {0};

    for (unsigned i = 0; i < count; i++) {
        uint8_t *copy = bytes + (size_t)i * PAGE_BYTES;

        if (encoded[places[i].page])
            memcpy(copy, encoded[places[i].page], PAGE_BYTES);
        else
            encode_empty(array, first + places[i].page, txn, copy);
        encoded[places[i].page] = copy;
        run_add_on(&run, array->members[places[i].metadev].metadev,
                   &faults.metadev[places[i].metadev], copy, places[i].offset, PAGE_BYTES);
    }
    run_end(&run);
    group_wait(&group);
    share_give(&array->records->share, array->env->metadata, bytes, loan);
    return faults_fail_members(array, &faults);
}

static void forget_oldest(struct records *cache)
{
    struct owed_granule *granule = STAILQ_FIRST(&cache->owed);

    STAILQ_REMOVE_HEAD(&cache->owed, link);
    cache->owed_count--;
    free(granule);
}

int granules_write(struct array *array)
{
    unsigned span = sparse_span(array);
    unsigned at_once = span ? 1 : PAGES_AT_ONCE / geometry_page_copies(array->label);

    for (size_t left = array->records->owed_count; left; left--) {
        const struct owed_granule *granule = STAILQ_FIRST(&array->records->owed);

        for (uint64_t page = granule->first_page; page < granule->end_page; page += span ?: at_once)
            if (array->view->suspended ||
                write_some(array, page, (unsigned)MIN(at_once, granule->end_page - page),
                           granule->txn))
                return -1;
        forget_oldest(array->records);
        loop_wake(&array->records->owing_eased);
    }
    return 0;
}

void granules_free(struct array *array)
{
    while (array->records->owed_count)
        forget_oldest(array->records);
}
