#include "stripe/reconstruct.h"

#include "stripe/compute.h"
#include "stripe/read.h"

#include <isa-l/erasure_code.h>
#include <xxhash.h>

#define TABLE_BYTES 32 /* ISA-L's, for each element of a matrix */

static bool is_zeros(const struct stripe *stripe, unsigned column, unsigned i)
{
    const struct block_record *record = stripe_record(stripe, i);

    return row_is_protected(stripe->array, record) && record[column].sum == stripe->array->zero_sum;
}

static bool is_at_hand(const struct stripe *stripe, unsigned column, unsigned i)
{
    return block_matches(stripe, column, i) || is_zeros(stripe, column, i);
}

/* Its index among the copies of the ends, or -1. */
static int copy_of(const struct stripe *stripe, unsigned column, unsigned i)
{
    const struct block_record *record = stripe_record(stripe, i);

    return stripe->copies && row_is_protected(stripe->array, record)
               ? copies_find(stripe->copies, record[column].sum)
               : -1;
}

bool block_is_known(const struct stripe *stripe, unsigned column, unsigned i)
{
    return is_at_hand(stripe, column, i) || copy_of(stripe, column, i) >= 0;
}

void stripe_find_copies(struct stripe *stripe, unsigned i)
{
    struct array *array = stripe->array;
    bool needed = false;

    if (!stripe->copies || stripe->copies->array || array->label->copies.state == COPIES_NONE)
        return;
    for (unsigned c = 0; c < array->k; c++)
        needed |= stripe_cell(stripe, i, c)->state == CELL_LACKING && !is_zeros(stripe, c, i);
    if (!needed)
        return;
    lock_take(array->loop, &array->stripes->copies_lock);
    if (!stripe->copies->array) {
        struct records *records = array->records;
        uint64_t lost = records->lost_records, bad[MAX_COLUMNS];
        struct copies copies;

        /* This reads the records of other zones, whose damage a scrub counts when it gets there. */
        memcpy(bad, records->bad_copies, sizeof bad);
        copies_load(&copies, array);
        memcpy(records->bad_copies, bad, sizeof bad);
        records->lost_records = lost;
        *stripe->copies = copies;
    }
    lock_give(&array->stripes->copies_lock);
}

static bool needs_restoring(const struct stripe *stripe, unsigned column, unsigned i)
{
    const struct cell *cell = stripe_cell(stripe, i, column);

    return cell->state == CELL_LACKING &&
           (cell->wanted || (cell->faulty && stripe->array->view->online));
}

static bool row_needs_restoring(const struct stripe *stripe, unsigned i)
{
    for (unsigned c = 0; c < stripe->array->columns; c++)
        if (needs_restoring(stripe, c, i))
            return row_is_protected(stripe->array, stripe_record(stripe, i));
    return false;
}

static void accept_block(struct stripe *stripe, unsigned column, unsigned i, const uint8_t *bytes)
{
    memcpy(stripe_cell(stripe, i, column)->bytes, bytes, stripe->array->label->block_size);
    stripe_cell(stripe, i, column)->state = CELL_GOOD;
}

/* A copy has to be read first, so it stands in only where the row lacks k other blocks. `copies`
 * gets, for each input, its index among the copies or -1. */
static void choose_sources(const struct stripe *stripe, unsigned i, unsigned excluded,
                           struct coding *coding, int *copies)
{
    const struct array *array = stripe->array;

    for (unsigned c = 0; c < array->columns && coding->inputs < array->k; c++)
        if (c != excluded && is_at_hand(stripe, c, i)) {
            copies[coding->inputs] = -1;
            coding_input(coding, c,
                         block_matches(stripe, c, i) ? stripe_cell(stripe, i, c)->bytes
                                                     : array->zeros);
        }
    for (unsigned c = 0; c < array->columns && coding->inputs < array->k; c++)
        if (c != excluded && !is_at_hand(stripe, c, i) &&
            (copies[coding->inputs] = copy_of(stripe, c, i)) >= 0)
            coding_input(coding, c, array->zeros);
}

/* A cell keeps what its member holds now, which a sync may take in and a repair must save. So a
 * copy cannot be put in its block's place, and was taken for zeros. But decoding is linear, so the
 * copies can be added to the result one at a time, through one buffer. Renews `sums`. */
static void add_copies(struct stripe *stripe, struct coding *coding, const int *copies,
                       uint64_t *sums)
{
    const struct array *array = stripe->array;
    size_t size = array->label->block_size;
    uint8_t matrix[MAX_PARITY * MAX_DATA], factors[MAX_PARITY], tables[MAX_PARITY * TABLE_BYTES];
    uint8_t *bytes = NULL;

    for (unsigned n = 0; n < coding->inputs; n++) {
        if (copies[n] < 0)
            continue;
        if (!bytes) {
            bytes = NEW(uint8_t, size);
            matrix_decode(array->k, coding->from, coding->to, coding->outputs, matrix);
        }
        if (!copies_read(stripe->copies, (unsigned)copies[n], bytes))
            break;
        for (unsigned out = 0; out < coding->outputs; out++)
            factors[out] = matrix[out * array->k + n];
        ec_init_tables(1, (int)coding->outputs, factors, tables);
        ec_encode_data_update((int)size, 1, (int)coding->outputs, 0, tables, bytes, coding->output);
        REACHED(array->env, copies_stood_in);
    }
    for (unsigned out = 0; bytes && out < coding->outputs; out++)
        sums[out] = XXH3_64bits(coding->output[out], size);
    free(bytes);
}

/* Decodes without column `excluded`. Returns whether nothing is left to try. */
static bool decode_row(struct stripe *stripe, unsigned i, unsigned excluded)
{
    const struct array *array = stripe->array;
    struct coding coding = {0};
    uint64_t sums[MAX_COLUMNS], *made = sums + array->k;
    int copies[MAX_DATA] = {0};
    bool done = true;

    choose_sources(stripe, i, excluded, &coding, copies);
    for (unsigned c = 0; coding.inputs == array->k && c < array->columns; c++)
        if (needs_restoring(stripe, c, i) && !memchr(coding.from, (int)c, coding.inputs))
            coding_output(&coding, c, stripe_spare(stripe, coding.outputs, i));
    if (!coding.outputs)
        return true;
    coding_run_on_cpu(stripe, &coding, 1, sums);
    add_copies(stripe, &coding, copies, made);
    for (unsigned n = 0; n < coding.outputs; n++)
        if (made[n] == stripe_record(stripe, i)[coding.to[n]].sum)
            accept_block(stripe, coding.to[n], i, coding.output[n]);
        else
            done = false;
    return done;
}

static void reconstruct_row(struct stripe *stripe, unsigned i)
{
    const struct array *array = stripe->array;

    stripe_find_copies(stripe, i);
    for (unsigned c = 0; c < array->columns; c++) {
        if (!needs_restoring(stripe, c, i))
            continue;

        int copy = copy_of(stripe, c, i);

        if (is_zeros(stripe, c, i)) {
            accept_block(stripe, c, i, array->zeros);
        } else if (copy >= 0 &&
                   copies_read(stripe->copies, (unsigned)copy, stripe_spare(stripe, 0, i))) {
            accept_block(stripe, c, i, stripe_spare(stripe, 0, i));
            REACHED(array->env, copies_served);
        }
    }
    if (decode_row(stripe, i, array->columns))
        return;
    for (unsigned c = array->k; c < array->columns; c++)
        if (block_is_known(stripe, c, i) && decode_row(stripe, i, c))
            return;
}

/* Has the whole of each row read that still lacks a block: with `stale_too`, even the blocks that
 * were bypassed, or taken to be stale. A row's transaction also moves when only its marks do, so
 * those may be right. Returns whether there is anything to try. */
static bool want_rows(struct stripe *stripe, bool stale_too)
{
    bool any = false;

    for (unsigned i = 0; i < stripe->count; i++) {
        if (!row_needs_restoring(stripe, i))
            continue;
        any |= !stale_too;
        for (struct cell *cell = stripe_cell(stripe, i, 0); cell < stripe_cell(stripe, i + 1, 0);
             cell++) {
            cell->to_read = true;
            if (!stale_too || !(cell->stale || cell->bypass) || cell->state != CELL_LACKING)
                continue;
            cell->stale = cell->bypass = false;
            cell->state = CELL_UNREAD;
            any = true;
        }
    }
    return any;
}

int stripe_reconstruct(struct stripe *stripe)
{
    for (int round = 0; round < 2 && want_rows(stripe, round); round++) {
        int result = stripe_read(stripe, ALSO_NOTHING);

        if (result)
            return result;
        stripe->troubled = true;
        for (unsigned i = 0; i < stripe->count; i++)
            if (row_needs_restoring(stripe, i))
                reconstruct_row(stripe, i);
    }
    return 0;
}
