#include "records/pages.h"

#include "device/run.h"
#include "layout/geometry.h"
#include "membership/access.h"
#include "membership/member.h"
#include "membership/mirror.h"
#include "membership/quorum.h"
#include "records/granules.h"
#include "records/marks.h"

struct load {
    struct array *array;
    struct page **pages;
    unsigned count, per_page;
    uint64_t rows;
    bool *seen;              /* by page, then row: an intact record has been found */
    bool mirrors;            /* the second meta files are being read */
    bool asked[MAX_COLUMNS]; /* by metadata device, as are the next two */
    int errors[MAX_COLUMNS];
    uint64_t bad[MAX_COLUMNS]; /* copies */
};

/* Where a copy of a page is read from; no disk if its metadata device does not hold the records. */
struct source {
    struct disk *disk;
    uint64_t offset;
    unsigned metadev;
};

static struct source source_of(const struct load *load, unsigned n, unsigned copy)
{
    const struct array *array = load->array;
    struct source source = {0};

    source.offset =
        geometry_page_place(array->label, load->pages[n]->number, copy, &source.metadev);

    const struct member *member = &array->members[source.metadev];

    if (holds_records(array, member))
        source.disk = load->mirrors ? mirror_in_step(array, member) : member->metadev;
    return source;
}

/* Returns false if a record in that copy is damaged. */
static bool merge_copy(struct load *load, unsigned n, const uint8_t *bytes)
{
    struct array *array = load->array;
    struct page *page = load->pages[n];
    bool *seen = &load->seen[(size_t)n * load->per_page], intact = true;

    for (uint64_t i = 0, row = page->number * load->per_page; i < load->per_page; i++, row++) {
        struct block_record blocks[MAX_COLUMNS];
        uint64_t txn;

        if (row >= load->rows || !row_is_recorded(array, row))
            continue;
        if (!record_decode(array->label, row, bytes + record_offset(array->label, row), &txn,
                           blocks)) {
            intact = false;
            continue;
        }
        txn_seen(array, txn);
        page->uneven |= seen[i] && txn != page->txns[i];
        if (!seen[i] || txn > page->txns[i]) {
            page->txns[i] = txn;
            memcpy(&page->blocks[i * array->columns], blocks, array->columns * sizeof *blocks);
        }
        seen[i] = true;
    }
    return intact;
}

/* After an error, a metadata device's pages are read again one by one, so that a bad sector costs
 * only one. */
static void read_copies(struct load *load, unsigned first_copy, unsigned copies)
{
    struct array *array = load->array;
    unsigned total = copies * load->count;
    uint8_t *bytes =
        share_take(array, &array->records->share, array->env->metadata, total * PAGE_BYTES);
    struct source sources[PAGES_AT_ONCE];
    struct group group = {.io = &array->env->io};
    struct run run = {.group = &group};
    int errors[MAX_COLUMNS] = {0};

    for (unsigned i = 0; i < total; i++) {
        sources[i] = source_of(load, i % load->count, first_copy + i / load->count);
        if (sources[i].disk)
            run_add_on(&run, sources[i].disk, &errors[sources[i].metadev], bytes + i * PAGE_BYTES,
                       sources[i].offset, PAGE_BYTES);
    }
    run_end(&run);
    group_wait(&group);
    for (unsigned i = 0; i < total; i++) {
        struct source source = sources[i];
        uint8_t *copy = bytes + i * PAGE_BYTES;

        if (!source.disk)
            continue;

        int error =
            errors[source.metadev] ? disk_read(source.disk, copy, source.offset, PAGE_BYTES) : 0;

        load->asked[source.metadev] = true;
        load->errors[source.metadev] = error ?: load->errors[source.metadev];
        if (error || !merge_copy(load, i % load->count, copy)) {
            load->pages[i % load->count]->uneven = true;
            load->bad[source.metadev]++;
        }
    }
    share_give(&array->records->share, array->env->metadata, bytes, total * PAGE_BYTES);
}

/* Reads the metadata devices, or else their mirrors. A disk that answers nothing has failed, and
 * its copies do not count as damaged. Returns whether there were disks to ask, and all had
 * failed. */
static bool read_metadevs(struct load *load, struct faults *faults)
{
    struct array *array = load->array;
    unsigned copies = geometry_page_copies(array->label), at_once = PAGES_AT_ONCE / load->count;
    bool asked = false, answered = false;

    for (unsigned copy = 0; copy < copies; copy += at_once)
        read_copies(load, copy, MIN(at_once, copies - copy));
    FOR_EACH_METADEV (array, member) {
        unsigned c = member->index;
        struct disk *disk = load->mirrors ? mirror_in_step(array, member) : member->metadev;
        bool dead = load->errors[c] && disk && !disk_answers(array, disk);

        asked |= load->asked[c];
        answered |= load->asked[c] && !dead;
        if (dead)
            *(load->mirrors ? &disk->mirror_error : &faults->metadev[c]) = load->errors[c];
        else
            array->records->bad_copies[c] += load->bad[c];
        load->errors[c] = 0;
        load->bad[c] = 0;
    }
    return asked && !answered;
}

/* In a thin layout such a row is lost: a damaged record must not pass for unwritten. */
static void note_lost_records(const struct load *load, unsigned n)
{
    struct array *array = load->array;
    struct page *page = load->pages[n];

    for (uint64_t i = 0, row = page->number * load->per_page; i < load->per_page; i++, row++) {
        if (load->seen[(size_t)n * load->per_page + i] || row >= load->rows ||
            !row_is_recorded(array, row))
            continue;
        for (unsigned c = 0; array->layout->thin && c < array->k; c++)
            page->blocks[i * array->columns + c] =
                (struct block_record){array->zero_sum, FINGERPRINT_NONE, BLOCK_VOID};
        array->records->lost_records++;
        array->records->changed_marks++;
        if (array->view->online)
            zone_mark(array, row);
    }
}

/* Online, a mirror is asked only beside a damaged copy, so that a client's miss costs no more
 * reads. Without that, a meta file that was zeroed would pass for unsynced, and be stored over its
 * mirror. */
static bool needs_mirrors(const struct load *load)
{
    bool any = false, uneven = !load->array->view->online;

    FOR_EACH_METADEV (load->array, member)
        any |= mirror_in_step(load->array, member) != NULL;
    for (unsigned n = 0; n < load->count; n++)
        uneven |= load->pages[n]->uneven;
    return any && uneven;
}

void pages_load(struct array *array, struct page **pages, unsigned count)
{
    struct load load = {.array = array,
                        .pages = pages,
                        .count = count,
                        .per_page = records_per_page(array->label),
                        .rows = geometry_rows(array->label)};
    struct faults faults = {0};

    load.seen = NEW(bool, (size_t)count *load.per_page);

    bool unread = read_metadevs(&load, &faults) && !array->view->online;

    load.mirrors = needs_mirrors(&load);
    if (load.mirrors)
        read_metadevs(&load, &faults);
    for (unsigned n = 0; n < count; n++) {
        note_lost_records(&load, n);
        pages[n]->unread = unread;
    }
    free(load.seen);
    if (unread)
        array_halt(array, OUTCOME_FAILED,
                   "no parity member answers, so the checksums cannot be read; reconnect one, then "
                   "run the command again");
    /* Offline, reading changes nothing on disk: that is left to a repair. */
    if (!array->view->online || faults_fail_members(array, &faults))
        return;
    for (unsigned n = 0; n < count; n++)
        if (pages[n]->uneven)
            page_dirty(array, pages[n]);
}

struct page_store {
    struct array *array;
    struct page *pages[ZONE_PAGES];
    unsigned leaders[ZONE_PAGES];
    unsigned count;
    uint8_t *bytes;
    struct faults faults;
};

/* The first copy that counts, or one past the last. */
static unsigned leading_copy(const struct array *array, uint64_t number)
{
    unsigned copy = 0;

    for (unsigned metadev; copy < geometry_page_copies(array->label); copy++) {
        geometry_page_place(array->label, number, copy, &metadev);
        if (holds_records(array, &array->members[metadev]))
            break;
    }
    return copy;
}

/* A metadata device with two copies can stand alone, so each such metadata device has one of them
 * in the first wave. */
static bool is_in_first_wave(const struct page_store *store, unsigned n, unsigned copy)
{
    const struct array *array = store->array;

    return array->layout->copies_per_metadev > 1 ? copy < array->columns - array->first_metadev
                                                 : copy == store->leaders[n];
}

static void write_wave(struct page_store *store, bool first)
{
    struct array *array = store->array;
    struct group group = {.io = &array->env->io};
    struct run run = {.group = &group, .writing = true};

    for (unsigned copy = 0; copy < geometry_page_copies(array->label); copy++)
        for (unsigned n = 0, metadev; n < store->count; n++) {
            uint64_t offset =
                geometry_page_place(array->label, store->pages[n]->number, copy, &metadev);

            if (array->members[metadev].active && !store->faults.metadev[metadev] &&
                is_in_first_wave(store, n, copy) == first)
                run_add_on(&run, array->members[metadev].metadev, &store->faults.metadev[metadev],
                           store->bytes + n * PAGE_BYTES, offset, PAGE_BYTES);
        }
    run_end(&run);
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

/* The copies go in two waves with a flush between, so a power cut cannot tear them all. The leaders
 * are chosen once, since a metadata device can fail or finish its rebuild between the waves. */
static int store_some(struct array *array, unsigned most)
{
    struct page_store store = {.array = array};

    store.bytes =
        share_take(array, &array->records->share, array->env->metadata, most * PAGE_BYTES);
    for (unsigned n = 0; n < most; n++)
        take_dirty(&store);
    qsort(store.pages, store.count, sizeof(struct page *), compare_pages);
    for (unsigned n = 0; n < store.count; n++) {
        store.leaders[n] = leading_copy(array, store.pages[n]->number);
        records_encode_page(array, store.pages[n]->number, store.bytes + n * PAGE_BYTES);
    }
    write_wave(&store, true);
    faults_flush_metadevs(array, &store.faults);
    write_wave(&store, false);
    share_give(&array->records->share, array->env->metadata, store.bytes, most * PAGE_BYTES);

    int result = faults_fail_members(array, &store.faults);

    for (unsigned n = 0; n < store.count; n++)
        page_put(array, store.pages[n]);
    return result;
}

int records_store(struct array *array)
{
    assert(array->view->writing && !array->view->read_only);
    if (granules_write(array))
        return -1;
    for (size_t left = array->records->dirty_count; left; left -= MIN(left, ZONE_PAGES))
        if (array->view->suspended || store_some(array, (unsigned)MIN(left, ZONE_PAGES)))
            return -1;
    return 0;
}
