/* Reads pages from their copies. */
#include "records/pages.h"

#include "device/run.h"
#include "layout/geometry.h"
#include "membership/access.h"
#include "membership/member.h"
#include "membership/mirror.h"
#include "membership/quorum.h"
#include "records/marks.h"
#include "records/page_sums.h"
#include "records/sparse.h"

#include <xxhash.h>

#define LONGEST_GAP 64 /* in pages */

struct load {
    struct array *array;
    struct page **pages;
    unsigned count, per_page;
    uint64_t rows;
    uint64_t newest;           /* transaction, of any record that was read */
    bool *seen;                /* by page, then row: an intact record has been found */
    uint64_t sums[ZONE_PAGES]; /* by page: of the last copy that was intact, or 0 */
    bool mirrors;              /* the second meta files are being read */
    bool asked[MAX_COLUMNS];   /* by metadata device, as are the next two */
    int errors[MAX_COLUMNS];
    uint64_t bad[MAX_COLUMNS]; /* copies */
};

/* Where a copy of a page is read from; no disk if its metadata device does not hold the records. */
struct source {
    struct disk *disk;
    uint64_t offset;
    unsigned metadev, page; /* the page counts from the first of the load */
    unsigned gap;           /* the pages just before it, which are read only to save a request */
};

static struct disk *disk_of(const struct load *load, unsigned metadev)
{
    const struct member *member = &load->array->members[metadev];

    if (!holds_records(load->array, member))
        return NULL;
    return load->mirrors ? mirror_in_step(load->array, member) : member->metadev;
}

static struct source source_of(const struct load *load, unsigned n, unsigned copy)
{
    struct source source = {.page = n};

    source.offset =
        geometry_page_place(load->array->label, load->pages[n]->number, copy, &source.metadev);
    source.disk = disk_of(load, source.metadev);
    return source;
}

static int compare_sources(const void *a, const void *b)
{
    const struct source *left = a, *right = b;

    if (left->metadev != right->metadev)
        return left->metadev < right->metadev ? -1 : 1;
    return (left->offset > right->offset) - (left->offset < right->offset);
}

/* Sorts them, and bridges short gaps between them. Returns how many pages are then to be read. */
static unsigned join_sources(struct source *sources, unsigned count)
{
    unsigned pages = count;

    qsort(sources, count, sizeof *sources, compare_sources);
    for (struct source *next = sources + 1; next < sources + count; next++) {
        uint64_t gap = (next->offset - next[-1].offset) / PAGE_BYTES - 1;

        if (next->metadev == next[-1].metadev && gap <= MIN(LONGEST_GAP, PAGES_AT_ONCE - pages))
            next->gap = (unsigned)gap;
        pages += next->gap;
    }
    return pages;
}

/* Returns false if a record in that copy is damaged. */
static bool merge_copy(struct load *load, unsigned n, const uint8_t *bytes)
{
    struct array *array = load->array;
    struct page *page = load->pages[n];
    bool *seen = &load->seen[(size_t)n * load->per_page], intact = true;
    uint64_t sum = XXH3_64bits(bytes, PAGE_BYTES);

    if (sum == load->sums[n])
        return true;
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
        load->newest = MAX(load->newest, txn);
        if (page_is_index(array, page->number))
            page->uneven |= !index_merge(array, page, i, blocks, seen[i]);
        page->uneven |= seen[i] && txn != page->txns[i];
        if (!seen[i] || txn > page->txns[i]) {
            page->txns[i] = txn;
            memcpy(&page->blocks[i * array->columns], blocks, array->columns * sizeof *blocks);
        }
        seen[i] = true;
    }
    if (intact)
        load->sums[n] = sum;
    return intact;
}

/* After an error, a metadata device's pages are read again one by one, so that a bad sector costs
 * only one. */
static void read_copies(struct load *load, unsigned first_copy, unsigned copies)
{
    struct array *array = load->array;
    unsigned total = copies * load->count;
    struct source sources[PAGES_AT_ONCE];
    struct group group = {.io = &array->env->io};
    struct run run = {.group = &group};
    int errors[MAX_COLUMNS] = {0};

    for (unsigned i = 0; i < total; i++)
        sources[i] = source_of(load, i % load->count, first_copy + i / load->count);

    size_t loan = join_sources(sources, total) * PAGE_BYTES;
    uint8_t *bytes = share_take(array, &array->records->share, array->env->metadata, loan);

    /* Only now, since a member may come or go during that wait. */
    for (unsigned i = 0; i < total; i++)
        sources[i].disk = disk_of(load, sources[i].metadev);
    for (unsigned i = 0, at = 0; i < total; at += sources[i++].gap + 1)
        if (sources[i].disk)
            run_add_on(&run, sources[i].disk, &errors[sources[i].metadev], bytes + at * PAGE_BYTES,
                       sources[i].offset - sources[i].gap * PAGE_BYTES,
                       (sources[i].gap + 1) * PAGE_BYTES);
    run_end(&run);
    group_wait(&group);
    for (unsigned i = 0, at = 0; i < total; at += sources[i++].gap + 1) {
        struct source source = sources[i];
        uint8_t *copy = bytes + (at + source.gap) * PAGE_BYTES;

        if (!source.disk)
            continue;

        int error =
            errors[source.metadev] ? disk_read(source.disk, copy, source.offset, PAGE_BYTES) : 0;

        load->asked[source.metadev] = true;
        load->errors[source.metadev] = error ?: load->errors[source.metadev];
        if (error || !merge_copy(load, source.page, copy)) {
            load->pages[source.page]->uneven = true;
            load->bad[source.metadev]++;
        }
    }
    share_give(&array->records->share, array->env->metadata, bytes, loan);
}

static bool is_uneven(const struct load *load)
{
    for (unsigned n = 0; n < load->count; n++)
        if (load->pages[n]->uneven)
            return true;
    return false;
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
    if (is_uneven(load))
        loop_exclusive(array->loop);
    FOR_EACH_METADEV (array, member) {
        unsigned c = member->index;
        struct disk *disk = load->mirrors ? mirror_in_step(array, member) : member->metadev;
        bool dead = load->errors[c] && disk && !disk_answers(array, disk);

        asked |= load->asked[c];
        answered |= load->asked[c] && !dead;
        if (dead)
            *(load->mirrors ? &disk->mirror_error : &faults->metadev[c]) = load->errors[c];
        else if (load->bad[c])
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
    bool any = false;

    FOR_EACH_METADEV (load->array, member)
        any |= mirror_in_step(load->array, member) != NULL;
    return any && (!load->array->view->online || is_uneven(load));
}

/* Every copy is needed to know which is the newest, unless the page's checksum is remembered. Then
 * one copy that matches is enough. After any trouble the caller reads them all. */
static bool read_one_copy(struct load *load)
{
    struct array *array = load->array;
    uint64_t sum = page_sum_recall(&array->records->sums, load->pages[0]->number);
    struct source source = {0};

    for (unsigned copy = 0; sum && copy < geometry_page_copies(array->label); copy++) {
        source = source_of(load, 0, copy);
        if (source.disk && !array->members[source.metadev].slow)
            break;
    }
    if (!source.disk)
        return false;

    uint8_t *bytes = share_take(array, &array->records->share, array->env->metadata, PAGE_BYTES);
    bool found = !disk_read(source.disk, bytes, source.offset, PAGE_BYTES) &&
                 XXH3_64bits(bytes, PAGE_BYTES) == sum && merge_copy(load, 0, bytes);

    share_give(&array->records->share, array->env->metadata, bytes, PAGE_BYTES);
    if (found)
        REACHED(array->env, single_copies);
    return found;
}

void pages_load(struct array *array, struct page **pages, unsigned count)
{
    struct load load = {.array = array,
                        .pages = pages,
                        .count = count,
                        .per_page = records_per_page(array->label),
                        .rows = geometry_rows(array->label)};
    struct faults faults = {0};
    size_t seen_bytes = (size_t)count * load.per_page * sizeof *load.seen;

    assert(count && count <= ZONE_PAGES);
    load.seen = loop_take(array->loop, seen_bytes);

    bool known = count == 1 && read_one_copy(&load);
    bool unread = !known && read_metadevs(&load, &faults) && !array->view->online;

    load.mirrors = needs_mirrors(&load);
    if (load.mirrors)
        read_metadevs(&load, &faults);
    /* Numbers up to the latest checkpoint's are known to be taken. */
    if (!loop_shard(array->loop) || load.newest > array->records->retiring) {
        loop_exclusive(array->loop);
        txn_seen(array, load.newest);
    } else {
        REACHED(array->env, shard_loads);
    }
    for (unsigned n = 0; n < count; n++) {
        note_lost_records(&load, n);
        pages[n]->unread = unread;
    }
    loop_give(array->loop, load.seen, seen_bytes);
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
        else
            page_sum_remember(&array->records->sums, pages[n]->number, load.sums[n]);
}
