#include "volume/granules.h"

#include "array/marks.h"
#include "io/run.h"

/* For each member. A disk writes that in a second or two, which bounds a checkpoint. */
#define MOST_OWED_BYTES (256 * MIB)
#define MOST_OWED 256
#define WRITE_PAGES 448 /* at once, counting each copy: under half of the smallest arena */

/* Where one copy of a page goes. */
struct place {
    uint64_t offset;
    unsigned home, page; /* the page counts from the first of those in hand */
};

uint64_t granule_rows(const struct volume *volume)
{
    return (uint64_t)volume->array->label->granule_pages * records_per_page(volume->array->label);
}

size_t granules_most_owed(const struct volume *volume)
{
    const struct array *array = volume->array;
    uint64_t bytes = (uint64_t)array->label->granule_pages * PAGE_BYTES *
                     geometry_page_copies(array->label) / (array->columns - array->first_home);

    return array->env->tuning.most_owed_granules
               ?: MIN(divide_up(MOST_OWED_BYTES, MAX(bytes, 1)), MOST_OWED);
}

/* The batch of its records is odd, as no entry's is, and later than any that an absent member has.
 * A page that also has earlier rows is in memory, and is stored like any other that changes. */
void granule_record(struct volume *volume, uint64_t row)
{
    struct array *array = volume->array;
    unsigned per_page = records_per_page(array->label);
    uint64_t number = row / granule_rows(volume);
    uint64_t first = MAX(number * granule_rows(volume), array->label->recorded_rows);
    uint64_t end = MIN((number + 1) * granule_rows(volume), volume->rows);
    struct owed_granule *granule = NEW(struct owed_granule, 1);

    *granule = (struct owed_granule){.first_page = divide_up(first, per_page),
                                     .end_page = divide_up(end, per_page),
                                     .batch = volume->journal.retiring | 1};
    setbit(volume->cache.map, number);
    STAILQ_INSERT_TAIL(&volume->cache.owed, granule, link);
    volume->cache.owed_count++;
    for (uint64_t at = first / per_page; at < granule->end_page; at++) {
        struct page *page = page_find(volume, at);

        for (unsigned i = 0; page && i < per_page; i++)
            if (at * per_page + i >= first)
                page->batches[i] = granule->batch;
        if (!is_striped(array))
            zone_mark(array, at * per_page);
    }
    if (first % per_page)
        page_dirty(volume, volume->cache.boundary);
    REACHED(array->env, granules);
}

const struct owed_granule *granule_owed(const struct volume *volume, uint64_t page)
{
    const struct owed_granule *granule;

    STAILQ_FOREACH (granule, &volume->cache.owed, link)
        if (granule->first_page <= page && page < granule->end_page)
            break;
    return granule;
}

static int compare_places(const void *a, const void *b)
{
    const struct place *left = a, *right = b;

    if (left->home != right->home)
        return left->home < right->home ? -1 : 1;
    return (left->offset > right->offset) - (left->offset < right->offset);
}

/* In their order on each home, so that they can be written in runs. */
static unsigned list_places(const struct volume *volume, uint64_t first, unsigned pages,
                            struct place *places)
{
    const struct array *array = volume->array;
    unsigned count = 0;

    for (unsigned n = 0; n < pages; n++) {
        const struct page *page = page_find(volume, first + n);

        for (unsigned i = 0; !(page && page->dirty) && i < geometry_page_copies(array->label);
             i++) {
            places[count].page = n;
            places[count].offset =
                geometry_page_place(array->label, first + n, i, &places[count].home);
            count += array->members[places[count].home].active;
        }
    }
    qsort(places, count, sizeof *places, compare_places);
    return count;
}

static void encode_empty(const struct volume *volume, uint64_t page, uint64_t batch, uint8_t *bytes)
{
    const struct label *label = volume->array->label;
    unsigned per_page = records_per_page(label);
    struct block_record blocks[MAX_COLUMNS];

    for (unsigned c = 0; c < volume->array->columns; c++)
        blocks[c] = empty_block(volume->array);
    memset(bytes, 0, PAGE_BYTES);
    for (uint64_t row = page * per_page; row < (page + 1) * per_page; row++)
        record_encode(label, row, batch, blocks, bytes + record_offset(label, row));
}

/* No label has the granule yet, so a power cut may tear all the copies at once. */
static int write_some(struct volume *volume, uint64_t first, unsigned pages, uint64_t batch)
{
    struct array *array = volume->array;
    size_t loan = (size_t)pages * geometry_page_copies(array->label) * PAGE_BYTES;
    uint8_t *bytes = share_take(array, &volume->metadata, array->env->metadata, loan);
    struct place places[WRITE_PAGES];
    const uint8_t *encoded[WRITE_PAGES] = {0};
    unsigned count = list_places(volume, first, pages, places);
    struct group group = {.io = &array->env->io};
    struct run run = {.group = &group, .writing = true};
    struct faults faults = {0};

    for (unsigned i = 0; i < count; i++) {
        uint8_t *copy = bytes + (size_t)i * PAGE_BYTES;

        if (encoded[places[i].page])
            memcpy(copy, encoded[places[i].page], PAGE_BYTES);
        else
            encode_empty(volume, first + places[i].page, batch, copy);
        encoded[places[i].page] = copy;
        if (run.disk != array->members[places[i].home].home)
            run_end(&run);
        run.disk = array->members[places[i].home].home;
        run.result = &faults.home[places[i].home];
        run_add(&run, copy, places[i].offset, PAGE_BYTES);
    }
    run_end(&run);
    group_wait(&group);
    share_give(&volume->metadata, array->env->metadata, bytes, loan);
    return faults_settle(array, &faults);
}

static void forget_oldest(struct cache *cache)
{
    struct owed_granule *granule = STAILQ_FIRST(&cache->owed);

    STAILQ_REMOVE_HEAD(&cache->owed, link);
    cache->owed_count--;
    free(granule);
}

int granules_write(struct volume *volume)
{
    unsigned step = WRITE_PAGES / geometry_page_copies(volume->array->label);

    for (size_t left = volume->cache.owed_count; left; left--) {
        const struct owed_granule *granule = STAILQ_FIRST(&volume->cache.owed);

        for (uint64_t page = granule->first_page; page < granule->end_page; page += step)
            if (volume->array->halted ||
                write_some(volume, page, (unsigned)MIN(step, granule->end_page - page),
                           granule->batch))
                return -1;
        forget_oldest(&volume->cache);
        loop_wake(&volume->journal.changed);
    }
    return 0;
}

void granules_free(struct volume *volume)
{
    while (volume->cache.owed_count)
        forget_oldest(&volume->cache);
}
