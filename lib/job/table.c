#include "job/table.h"

#include "device/run.h"
#include "job/headroom.h"
#include "job/shape.h"
#include "journal/log.h"
#include "layout/geometry.h"
#include "membership/labels.h"
#include "records/marks.h"
#include "records/pages.h"
#include "records/records.h"
#include "records/sparse.h"
#include "volume/volume.h"

#define MOST_UNITS ((uint64_t)MAX_MAP_BYTES * CHAR_BIT)
#define MOST_CHANGED_UNITS 64
#define EMPTY_TXN 1 /* odd, like that of a granule's empty records, and before any other */

struct table {
    struct job *job;
    struct array *array;
    struct label *plan;
    struct array next; /* for the functions that ask an array only for its shape */
    uint64_t end, shift;
    unsigned per_page;
    uint64_t pages, unit_pages; /* a unit is a granule, if the plan has any */
    struct change_watch watch;

    /* The pages that are yet to be written. */
    uint8_t *bytes;
    uint64_t numbers[PAGES_AT_ONCE];
    unsigned count, room;
};

uint64_t next_written_row(struct array *array, uint64_t row, uint64_t end)
{
    struct record_hold hold = {0};

    while (row < end) {
        if (!row_is_recorded(array, row))
            row = recorded_stretch_end(array, row);
        else if ((row >= hold.end && records_hold(&hold, array, row, row + 1)) ||
                 row_is_written(array, record_of(array, row)))
            break;
        else
            row++;
    }
    records_release(&hold);
    return MIN(row, end);
}

/* The old rows of some new pages. */
static struct range sources_of(const struct table *table, uint64_t first_page, uint64_t end_page)
{
    uint64_t start = MAX(first_page * table->per_page, table->shift) - table->shift;
    uint64_t end = MAX(end_page * table->per_page, table->shift) - table->shift;

    return (struct range){MIN(start, table->end), MIN(end, table->end)};
}

/* A new data column is zeros, so the old parity stays right. A new parity is pending, unless all
 * the data is zeros. */
static void widen_record(const struct table *table, const struct block_record *old,
                         struct block_record *new)
{
    const struct array *array = table->array, *next = &table->next;
    struct block_record zeros = {array->zero_sum, FINGERPRINT_NONE, BLOCK_GOOD};
    bool covered = row_is_protected(array, old), all_zeros = covered;

    for (unsigned c = 0; c < next->k; c++) {
        new[c] = c < array->k ? old[c] : covered ? zeros : (struct block_record){0};
        all_zeros &= new[c].sum == array->zero_sum;
    }
    for (unsigned r = 0; r < next->m; r++)
        new[next->k + r] = r < array->m ? old[array->k + r]
                           : all_zeros  ? zeros
                                        : (struct block_record){0};
}

/* Into the next free page in hand. The caller holds its sources. */
static void encode_page(struct table *table, uint64_t page, const uint16_t *absent)
{
    struct range sources = sources_of(table, page, page + 1);
    uint8_t *bytes = memset(table->bytes + table->count * PAGE_BYTES, 0, PAGE_BYTES);

    for (unsigned i = 0; i < table->per_page; i++) {
        uint64_t row = page * table->per_page + i, source = row - table->shift, txn = EMPTY_TXN;
        struct block_record blocks[MAX_COLUMNS];

        for (unsigned c = 0; c < table->next.columns; c++)
            blocks[c] = empty_block(table->array);
        if (source >= sources.start && source < sources.end) {
            widen_record(table, record_of(table->array, source), blocks);
            txn = MAX(txn, record_txn(table->array, source));
        }
        if (row_is_marked(&table->next, blocks) && row < geometry_rows(table->plan))
            setbit(table->plan->zones, zone_bit(&table->next, row));
        if (page_is_index(&table->next, page))
            index_embed(&table->next, absent, i, blocks);
        record_encode(table->plan, row, txn, blocks, bytes + record_offset(table->plan, row));
    }
    table->numbers[table->count++] = page;
}

/* Each member's copies lie side by side in the loan, so that they can be written in runs. A parity
 * that the plan adds gets its records from its rebuild. */
static int write_pages(struct table *table)
{
    struct array *array = table->array;
    unsigned copies = geometry_page_copies(table->plan);
    size_t loan = (size_t)table->count * copies * PAGE_BYTES;
    struct group group = {.io = &array->env->io};
    struct run run = {.group = &group, .writing = true};
    int errors[MAX_COLUMNS] = {0};

    if (!table->count)
        return 0;

    uint8_t *bytes = share_take(array, &array->records->share, array->env->metadata, loan),
            *at = bytes;

    FOR_EACH_METADEV (array, member)
        for (unsigned n = 0, owner; n < table->count * copies; n++) {
            /* A device with two tables has its pages in the order of the copies. */
            bool by_copy = array->layout->copies_per_metadev > 1;
            unsigned page = by_copy ? n % table->count : n / copies,
                     copy = by_copy ? n / table->count : n % copies;
            uint64_t offset = geometry_page_place(table->plan, table->numbers[page], copy, &owner);

            if (owner - table->next.first_metadev != member->index - array->first_metadev ||
                !member->active)
                continue;
            run_add_on(&run, member->metadev, &errors[member->index],
                       memcpy(at, table->bytes + page * PAGE_BYTES, PAGE_BYTES), offset,
                       PAGE_BYTES);
            at += PAGE_BYTES;
        }
    run_end(&run);
    group_wait(&group);
    table->job->written_bytes += (uint64_t)(at - bytes);
    share_give(&array->records->share, array->env->metadata, bytes, loan);
    table->count = 0;
    return shape_check_writes(table->job, errors);
}

static bool has_written_row(struct table *table, uint64_t first_page, uint64_t end_page)
{
    struct range sources = sources_of(table, first_page, end_page);

    return next_written_row(table->array, sources.start, sources.end) < sources.end;
}

/* With `absent`, a page that has nothing is noted there instead, unless it is the index page. */
static int copy_pages(struct table *table, uint64_t first, uint64_t end, uint16_t *absent)
{
    struct record_hold hold = {0};
    int result = 0;

    for (uint64_t page = first; !result && page < end; page++) {
        struct range own = sources_of(table, page, page + 1);
        uint64_t ahead = sources_of(table, page, MIN(end, page + table->room)).end;

        if (own.start < own.end && own.end > hold.end &&
            records_hold(&hold, table->array, own.start, ahead)) {
            result = -1;
            break;
        }
        if (absent && !page_is_index(&table->next, page)) {
            unsigned place = (unsigned)(page % sparse_span(&table->next));

            if (!has_written_row(table, page, page + 1))
                continue;
            absent[place / 16] &= (uint16_t) ~(1U << place % 16);
        }
        encode_page(table, page, absent);
        table->job->read_bytes += PAGE_BYTES;
        result = table->count == table->room ? write_pages(table) : 0;
    }
    records_release(&hold);
    return result;
}

static int copy_span(struct table *table, uint64_t first, uint64_t end)
{
    uint16_t absent[MOST_INDEXED_PAGES / 16];

    memset(absent, 0xff, sizeof absent);
    table->plan->sparse_granules = true;
    return copy_pages(table, first + 1, end, absent) ?: copy_pages(table, first, first + 1, absent);
}

static int copy_unit(struct table *table, uint64_t unit)
{
    uint64_t first = unit * table->unit_pages, end = MIN(first + table->unit_pages, table->pages);
    unsigned span = sparse_span(&table->next);

    table->watch.changed -= table->watch.units[unit] == UNIT_CHANGED;
    table->watch.units[unit] = UNIT_READ;
    if (table->plan->map_bytes) {
        clrbit(label_map(table->plan), unit);
        if (!has_written_row(table, first, end))
            return table->array->view->suspended ? -1 : 0;
        setbit(label_map(table->plan), unit);
    }
    for (uint64_t page = first; page < end; page += span ?: table->unit_pages)
        if (span ? copy_span(table, page, MIN(page + span, end))
                 : copy_pages(table, page, end, NULL))
            return -1;
    return write_pages(table);
}

static int copy_changed(struct table *table)
{
    for (uint64_t unit = 0; table->watch.changed && unit < table->watch.unit_count; unit++)
        if (table->watch.units[unit] == UNIT_CHANGED) {
            REACHED(table->array->env, units_rewritten);
            if (copy_unit(table, unit))
                return -1;
        }
    return 0;
}

static int flush_table(struct table *table)
{
    struct faults faults = {0};

    faults_flush_metadevs(table->array, &faults);
    return shape_check_writes(table->job, faults.metadev);
}

/* Clients could change units faster than those are copied, so they wait whenever many have. */
static int copy_all(struct table *table)
{
    struct job *job = table->job;
    struct gate *gate = &job->volume->gate;
    uint64_t most = table->array->env->tuning.most_changed_units ?: MOST_CHANGED_UNITS;

    for (uint64_t unit = 0; unit < table->watch.unit_count; unit++) {
        int64_t began = loop_now(job->loop);
        uint64_t read = job->read_bytes;

        if (copy_unit(table, unit) ||
            (job->read_bytes > read && (shape_rest(job, began) || headroom_check_all(job))))
            return -1;
        job->done_bytes += job->read_bytes - read;
        job->total_bytes = MAX(job->total_bytes, job->done_bytes);
        if (table->watch.changed < most)
            continue;
        gate_close(job->loop, gate, ALL_BYTES);
        if (copy_changed(table))
            return -1;
        gate_open(gate);
    }
    if (copy_changed(table) || flush_table(table))
        return -1;
    gate_close(job->loop, gate, ALL_BYTES);
    return copy_changed(table) ?: flush_table(table);
}

int table_rewrite(struct job *job, struct label *plan, uint64_t end, uint64_t shift)
{
    struct array *array = job->array;
    struct table table = {job, array, plan, *array, end, shift, .per_page = records_per_page(plan)};

    table.next.label = plan;
    table.next.k = plan->k;
    table.next.m = plan->m;
    table.next.columns = plan->k + plan->m;
    table.next.first_metadev = label_first_metadev(plan);
    memset(plan->zones, 0, sizeof plan->zones);
    if (array->layout->thin)
        geometry_make_map(plan, array->env->tuning.min_granule_pages);
    table.pages = divide_up(array->layout->thin ? geometry_rows(plan) : end, table.per_page);
    table.unit_pages = plan->map_bytes ? plan->granule_pages
                                       : MAX(divide_up(table.pages, MOST_UNITS),
                                             array->env->tuning.min_granule_pages ?: ZONE_PAGES);
    table.room = PAGES_AT_ONCE / geometry_page_copies(plan);
    table.bytes = NEW(uint8_t, table.room * PAGE_BYTES);
    table.watch.shift = shift;
    table.watch.unit_rows = table.unit_pages * table.per_page;
    table.watch.unit_count = divide_up(table.pages, table.unit_pages);
    table.watch.units = NEW(_Atomic uint8_t, table.watch.unit_count);
    job->total_bytes += array->layout->thin ? 0 : table.pages * PAGE_BYTES;

    array->log->watch = &table.watch;

    int result = copy_all(&table);

    array->log->watch = NULL;
    free((void *)table.watch.units);
    free(table.bytes);
    return result ?: shape_stop(job, NULL);
}

struct label *table_label(const struct array *array, const struct label *plan)
{
    struct label *next = label_recast(array->label, plan->k, plan->m);

    next->table_k = next->table_m = 0;
    next->widening = plan->widening;
    next->job_row = 0;
    next->sparse_granules |= plan->sparse_granules;
    next->granule_pages = plan->granule_pages;
    next->map_bytes = plan->map_bytes;
    memcpy(label_map(next), label_map(plan), MAX_MAP_BYTES);
    memcpy(next->zones, plan->zones, sizeof next->zones);
    for (unsigned c = label_first_metadev(plan); c < plan->k + plan->m; c++) {
        next->entries[c].records_offset = plan->entries[c].records_offset;
        next->entries[c].capacity = plan->entries[c].capacity;
        /* New rows may lie on the old records, which would pass for a stranger's bytes. */
        next->entries[c].flags &= ~(ENTRY_SAMPLED | ENTRY_BAD_RECORDS);
    }
    return next;
}
