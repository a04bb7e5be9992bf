/* What the steps of a widening do to a batch of rows. */
#include "device/run.h"
#include "job/shape.h"
#include "job/widen.h"
#include "layout/geometry.h"
#include "membership/member.h"
#include "policy/online.h"
#include "stripe/compute.h"

#include <errno.h>

static int begin(struct widen_batch *batch, struct stripe *stripe, uint64_t first,
                 const uint64_t *rows, unsigned count)
{
    for (unsigned c = 0; c < batch->job->array->columns; c++)
        batch->place[c] = (uint8_t)c;
    *stripe = (struct stripe){batch->job->array,
                              first,
                              count,
                              ROWS_EXCLUSIVE,
                              .heals = true,
                              .slot = &batch->slot,
                              .rows = rows,
                              .place = batch->place,
                              .counts = &batch->job->counts};
    return stripe_begin(stripe);
}

/* A block that cannot be had now may yet come back, so it is not given up. */
static int fetch(struct widen_batch *batch, struct stripe *stripe)
{
    struct job *job = batch->job;
    int result = online_fetch(stripe) ?: shape_check(job, NULL) ?: online_record(stripe);

    job->read_bytes += stripe->read_bytes;
    for (unsigned i = 0; !result && i < stripe->count; i++)
        for (unsigned c = 0; c < job->array->k; c++)
            if (stripe_cell(stripe, i, c)->wanted && stripe_cell(stripe, i, c)->state != CELL_GOOD)
                return job_refuse(job, ADVISE_SEE_STATUS, NULL,
                                  "a block of %s cannot be restored, and so cannot be moved",
                                  job->name);
    return result;
}

static bool is_relocated(const struct widen_batch *batch, uint64_t row, unsigned column)
{
    const struct label *label = batch->job->array->label;
    unsigned member = geometry_member(label, row, column);

    return member != geometry_member(batch->next, row, column) ||
           geometry_block_offset(label, member, row) !=
               geometry_block_offset(batch->next, member, row);
}

static int write_relocated(struct widen_batch *batch, struct stripe *stripe)
{
    const struct array *array = stripe->array;
    struct group group = {.io = &array->env->io};
    struct run run = {.group = &group, .writing = true};
    int errors[MAX_COLUMNS] = {0};

    for (unsigned c = 0; c < array->columns; c++)
        for (unsigned i = 0; i < stripe->count; i++) {
            const struct cell *cell = stripe_cell(stripe, i, c);
            uint64_t row = stripe_row(stripe, i);
            unsigned member = geometry_member(batch->next, row, c);

            if (!cell->wanted || cell->state != CELL_GOOD)
                continue;
            run_add_on(&run, array->members[member].disk, &errors[member], cell->bytes,
                       geometry_block_offset(batch->next, member, row), array->label->block_size);
            batch->job->written_bytes += array->label->block_size;
        }
    run_end(&run);
    group_wait(&group);
    return shape_check_writes(batch->job, errors);
}

int relocate_rows(struct widen_batch *batch)
{
    struct stripe stripe;
    int result = begin(batch, &stripe, batch->first, NULL, batch->slot.rows);

    for (unsigned i = 0; !result && i < stripe.count; i++)
        for (unsigned c = 0; c < stripe.array->columns; c++)
            stripe_cell(&stripe, i, c)->wanted = !stripe_is_implicit_zeros(&stripe, i, c) &&
                                                 is_relocated(batch, stripe_row(&stripe, i), c);
    result = result ?: fetch(batch, &stripe) ?: write_relocated(batch, &stripe);
    stripe_end(&stripe);
    return result;
}

/* A block of an old row, and its place among the new ones. */
struct source {
    uint64_t row;
    unsigned column, i, new_column;
};

struct restripe {
    struct computation computation;
    struct widen_batch *batch;
    struct array *array;
    unsigned count;
    struct block_record *records; /* of the new rows: by row, then column */
    uint8_t **writes;             /* likewise */
    bool miscopied;
};

/* After the room that a request for the old rows may use. */
static uint8_t *new_block(const struct restripe *restripe, unsigned i, unsigned column)
{
    const struct array *array = restripe->array;

    return restripe->batch->slot.memory +
           ((size_t)(array->columns + array->m + column) * restripe->count + i) *
               array->label->block_size;
}

static int compare_sources(const void *a, const void *b)
{
    const struct source *left = a, *right = b;

    return (left->row > right->row) - (left->row < right->row);
}

/* In the order of their rows. The last new row may reach past the old volume. */
static unsigned list_sources(const struct restripe *restripe, struct source *sources)
{
    const struct label *label = restripe->array->label;
    uint64_t size = geometry_export_bytes(label, 0);
    unsigned count = 0;

    for (unsigned c = 0; c < label->k; c++)
        for (unsigned i = 0; i < restripe->count; i++) {
            uint64_t offset =
                geometry_export_offset(restripe->batch->next, restripe->batch->first + i, c);

            if (offset < size)
                sources[count++] =
                    (struct source){geometry_export_rows(label, offset, 1).start,
                                    restripe->array->layout->export_column(label, offset), i, c};
        }
    qsort(sources, count, sizeof *sources, compare_sources);
    return count;
}

/* Reads the blocks straight to their new places. Returns as stripe.h says. */
static int read_sources(struct restripe *restripe, const struct source *sources, unsigned count,
                        const uint64_t *rows, unsigned row_count)
{
    struct stripe stripe;
    int result = begin(restripe->batch, &stripe, rows[0], rows, row_count);

    for (unsigned n = 0, i = 0; !result && n < count; n++) {
        const struct source *source = &sources[n];
        struct cell *cell = stripe_cell(&stripe, i += rows[i] != source->row, source->column);
        const struct block_record *old = &stripe_record(&stripe, i)[source->column];
        size_t at = (size_t)source->i * restripe->array->columns + source->new_column;

        if (stripe_is_implicit_zeros(&stripe, i, source->column)) {
            restripe->records[at].state = old->state;
            continue;
        }
        restripe->records[at] = (struct block_record){old->sum, FINGERPRINT_NONE, BLOCK_GOOD};
        restripe->writes[at] = cell->bytes = new_block(restripe, source->i, source->new_column);
        cell->wanted = true;
    }
    result = result ?: fetch(restripe->batch, &stripe);
    stripe_end(&stripe);
    return result;
}

static int read_old_rows(struct restripe *restripe)
{
    struct source *sources = NEW(struct source, (size_t)restripe->count * restripe->array->k);
    uint64_t *rows = NEW(uint64_t, restripe->count);
    unsigned count = list_sources(restripe, sources);
    int result = 0;

    for (unsigned first = 0, end = 0; !result && first < count; first = end) {
        unsigned row_count = 0;

        for (; end < count &&
               (row_count < restripe->count || sources[end].row == rows[row_count - 1]);
             end++)
            if (!row_count || sources[end].row != rows[row_count - 1])
                rows[row_count++] = sources[end].row;
        result = read_sources(restripe, sources + first, end - first, rows, row_count);
    }
    free(rows);
    free(sources);
    return result;
}

static bool has_data(const struct restripe *restripe, unsigned i)
{
    for (unsigned c = 0; c < restripe->array->k; c++)
        if (restripe->records[(size_t)i * restripe->array->columns + c].state != BLOCK_UNWRITTEN)
            return true;
    return false;
}

static void plan_parity(struct computation *computation, unsigned i, struct coding *coding)
{
    const struct restripe *restripe = CONTAINER_OF(computation, struct restripe, computation);

    for (unsigned c = 0; has_data(restripe, i) && c < restripe->array->columns; c++)
        if (c < restripe->array->k)
            coding_input(coding, c, new_block(restripe, i, c));
        else
            coding_output(coding, c, new_block(restripe, i, c));
}

/* The data keeps its checksums, so a block that was spoilt in memory cannot get a new one. */
static void take_sums(struct computation *computation, unsigned i, const struct coding *coding,
                      const uint64_t *sums)
{
    struct restripe *restripe = CONTAINER_OF(computation, struct restripe, computation);
    size_t row = (size_t)i * restripe->array->columns;

    for (unsigned c = 0; c < coding->inputs; c++)
        restripe->miscopied |= sums[c] != restripe->records[row + c].sum;
    for (unsigned c = coding->inputs; c < restripe->array->columns; c++) {
        restripe->records[row + c] = (struct block_record){sums[c], FINGERPRINT_NONE, BLOCK_GOOD};
        restripe->writes[row + c] = new_block(restripe, i, c);
    }
}

/* Nothing relies on a row in the gap, so its blocks need no journal. An empty row is committed only
 * to replace the record of the old row that had its number. */
static int commit_new_rows(struct restripe *restripe, struct stripe *stripe)
{
    struct array *array = restripe->array;
    struct row_update *updates = NEW(struct row_update, restripe->count);
    unsigned count = 0;

    for (unsigned i = 0; i < restripe->count; i++) {
        size_t at = (size_t)i * array->columns;
        uint64_t row = stripe_row(stripe, i);

        assert(row_is_in_gap(array->label, row));
        if (has_data(restripe, i) || row_is_written(array, record_of(array, row)))
            updates[count++] = (struct row_update){row, restripe->records + at,
                                                   restripe->writes + at, .unallocated = true};
        for (unsigned c = 0; c < array->columns; c++)
            restripe->batch->job->written_bytes +=
                restripe->writes[at + c] ? array->label->block_size : 0;
    }

    int result = stripe_commit(stripe, updates, count);

    free(updates);
    return result;
}

static int write_new_rows(struct restripe *restripe)
{
    const struct array *array = restripe->array;
    struct job *job = restripe->batch->job;
    struct stripe stripe;

    for (unsigned i = 0; i < restripe->count; i++)
        for (unsigned c = 0; c < array->k; c++)
            if (!restripe->writes[(size_t)i * array->columns + c] && has_data(restripe, i))
                memset(new_block(restripe, i, c), 0, array->label->block_size);

    int result = begin(restripe->batch, &stripe, restripe->batch->first, NULL, restripe->count)
                     ?: stripe_compute(&stripe, &restripe->computation);

    if (!result && restripe->miscopied)
        result = job_fail(job,
                          "a block of %s changed in memory as it was moved, and was not written; "
                          "check this machine's memory",
                          job->name);
    result = result ?: commit_new_rows(restripe, &stripe);
    stripe_end(&stripe);
    return result;
}

int restripe_rows(struct widen_batch *batch)
{
    struct array *array = batch->job->array;
    size_t cells = (size_t)batch->slot.rows * array->columns;
    struct restripe restripe = {
        {.plan = plan_parity, .done = take_sums, .device = DEVICE_IF_IT_PAYS},
        batch,
        array,
        batch->slot.rows,
        NEW(struct block_record, cells),
        .writes = NEW(uint8_t *, cells)};

    for (size_t n = 0; n < cells; n++)
        restripe.records[n] =
            (struct block_record){array->zero_sum, FINGERPRINT_NONE, BLOCK_UNWRITTEN};

    int result = read_old_rows(&restripe) ?: write_new_rows(&restripe);

    free(restripe.writes);
    free(restripe.records);
    return result;
}
