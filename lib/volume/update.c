#include "volume/update.h"

#include "layout/geometry.h"
#include "membership/member.h"
#include "policy/ends.h"
#include "policy/guard.h"
#include "policy/heal.h"
#include "policy/online.h"
#include "policy/policy.h"
#include "policy/replaced.h"
#include "stripe/compute.h"

#include <errno.h>

#define SCATTERED_BYTES (32 * KIB)

enum cover {
    COVER_NONE,
    COVER_PART, /* so its old bytes are needed */
    COVER_ALL,
};

enum method {
    METHOD_NONE,
    RECONSTRUCT_WRITE, /* from all the row's data */
    READ_MODIFY_WRITE, /* from the old parity, and the old and new bytes of what changes */
};

/* A block as it is to be. */
struct change {
    enum cover cover;
    bool made;    /* `bytes` are settled */
    bool trimmed; /* and are zeros that are not written */
    const uint8_t *bytes;
};

struct update {
    struct computation computation;
    struct stripe *stripe;
    struct array *array;
    struct change *changes;       /* by row, then data column */
    enum method *methods;         /* by row */
    struct block_record *records; /* by row, then column */
    uint8_t **writes;             /* likewise */
    struct row_update *rows;
};

static struct update *update_of(struct computation *computation)
{
    return CONTAINER_OF(computation, struct update, computation);
}

static struct change *change_at(const struct update *update, unsigned i, unsigned column)
{
    return &update->changes[(size_t)i * update->array->k + column];
}

/* The part of one block that a fragment covers. */
struct overlap {
    struct fragment *fragment;
    unsigned i, column;
    size_t from, to;
    bool whole;
    const uint8_t *data; /* for `from`, or NULL */
};

static void for_each_overlap(struct update *update, struct fragment *fragment,
                             void (*visit)(struct update *, const struct overlap *))
{
    const struct array *array = update->array;

    for (unsigned c = fragment->first_column; c < fragment->end_column; c++) {
        uint64_t start = geometry_export_offset(array->label, update->stripe->first, c);

        for (unsigned i = 0; i < update->stripe->count; i++, start += array->label->block_size) {
            uint64_t size = c < array->first_metadev ? member_bytes(array, &array->members[c],
                                                                    stripe_row(update->stripe, i))
                                                     : array->label->block_size;
            uint64_t from = MAX(start, fragment->offset),
                     to = MIN(start + size, fragment->offset + fragment->length);

            if (from < to)
                visit(update,
                      &(struct overlap){fragment, i, c, from - start, to - start, to - from == size,
                                        fragment->data ? fragment->data + (from - fragment->offset)
                                                       : NULL});
        }
    }
}

static void note_cover(struct update *update, const struct overlap *overlap)
{
    struct change *change = change_at(update, overlap->i, overlap->column);

    if (overlap->data || change->cover ||
        stripe_record(update->stripe, overlap->i)[overlap->column].state != BLOCK_UNWRITTEN)
        change->cover = MAX(change->cover, overlap->whole ? COVER_ALL : COVER_PART);
}

static bool is_empty(const struct array *array, const struct block_record *blocks)
{
    return blocks[array->k].state == BLOCK_UNWRITTEN;
}

/* Whichever reads less; but other exported members may be asleep, and are left alone. A delta needs
 * every block that it reads to be there, and sound. */
static enum method choose_method(const struct update *update, unsigned i, bool renew)
{
    const struct stripe *stripe = update->stripe;
    const struct array *array = update->array;
    const struct block_record *blocks = stripe_record(stripe, i);
    unsigned touched = 0, encode_reads = 0;
    bool wakes = false;
    bool sound = !renew && !row_is_marked(array, blocks) && !is_empty(array, blocks);

    for (unsigned c = 0; c < array->columns; c++) {
        enum cover cover = c < array->k ? change_at(update, i, c)->cover : COVER_NONE;

        touched += cover != COVER_NONE;
        encode_reads +=
            c < array->k && cover != COVER_ALL && !stripe_is_implicit_zeros(stripe, i, c);
        wakes |= c < array->first_metadev && !cover && !stripe_is_implicit_zeros(stripe, i, c);
        if (cover || c >= array->k)
            sound = sound && !block_is_pending(array, blocks, c) &&
                    member_at(array, stripe_row(stripe, i), c)->state == MEMBER_OK;
    }
    if (!touched && !renew)
        return METHOD_NONE;
    return sound && (wakes || touched + array->m < encode_reads) &&
                   2 * touched + array->m <= MAX_DATA
               ? READ_MODIFY_WRITE
               : RECONSTRUCT_WRITE;
}

static void want_blocks(struct update *update, unsigned i)
{
    for (unsigned c = 0; update->methods[i] && c < update->array->columns; c++) {
        struct cell *cell = stripe_cell(update->stripe, i, c);
        bool data = c < update->array->k;
        enum cover cover = data ? change_at(update, i, c)->cover : COVER_NONE;

        cell->given_up =
            c < update->array->first_metadev && cover && guarded_of(update->array, c)->in_use;
        if (update->methods[i] == READ_MODIFY_WRITE
                ? !data || cover
                : data && (cover != COVER_ALL || replaced_is_read(update->stripe, i, c)))
            cell->wanted = true;
    }
}

static int fetch_old(struct update *update)
{
    struct stripe *stripe = update->stripe;
    int result = online_fetch(stripe);
    bool again = false;

    for (unsigned i = 0; !result && i < stripe->count; i++)
        for (unsigned c = 0; update->methods[i] == READ_MODIFY_WRITE && c < update->array->columns;
             c++)
            if (stripe_cell(stripe, i, c)->wanted &&
                stripe_cell(stripe, i, c)->state != CELL_GOOD) {
                update->methods[i] = RECONSTRUCT_WRITE;
                want_blocks(update, i);
                again = true;
            }
    return again ? online_fetch(stripe) : result;
}

/* New parity would have to give up a block that an absent member may yet bring back, or that the
 * operator may yet keep. */
static bool awaits_member(const struct update *update, unsigned i)
{
    bool lacking = false, absent = false;

    for (unsigned c = 0; c < update->array->columns; c++) {
        const struct cell *cell = stripe_cell(update->stripe, i, c);

        lacking |= c < update->array->k && change_at(update, i, c)->cover != COVER_ALL &&
                   cell->wanted && cell->state != CELL_GOOD;
        absent |= cell->absent || (cell->undecided && cell->state != CELL_GOOD);
    }
    return lacking && absent;
}

/* A mount begins by writing to blocks that the last mount wrote. If that was a direct one, going on
 * would leave a mixture of two filesystems. Once the export is in use, such a block is given up. */
static bool begins_on_edit(const struct update *update, unsigned i)
{
    for (unsigned c = 0; c < update->array->first_metadev; c++)
        if (change_at(update, i, c)->cover && stripe_cell(update->stripe, i, c)->undecided)
            return true;
    return false;
}

/* A wrong block that cannot be restored is replaced, or becomes void and is never read again. So it
 * is saved first, or else its row stays as it is. */
static int save_lost(struct update *update)
{
    struct stripe *stripe = update->stripe;
    unsigned bare = update->array->first_metadev;
    bool any = false;

    for (unsigned i = 0; i < stripe->count; i++)
        for (unsigned c = 0; update->methods[i] && c < bare; c++) {
            struct cell *cell = stripe_cell(stripe, i, c);

            cell->abandoned =
                cell->faulty && cell->presence == PRESENCE_READ && cell->state != CELL_GOOD;
            any |= cell->abandoned;
        }

    int result = any && !stripe->no_save ? save_lost_blocks(stripe) : 0;

    for (unsigned i = 0; any && i < stripe->count; i++)
        for (unsigned c = 0; c < bare; c++)
            if (stripe_cell(stripe, i, c)->abandoned && stripe_cell(stripe, i, c)->unsaved)
                update->methods[i] = METHOD_NONE;
    return result;
}

static void apply_overlap(struct update *update, const struct overlap *overlap)
{
    struct stripe *stripe = update->stripe;
    const struct array *array = update->array;
    struct change *change = change_at(update, overlap->i, overlap->column);
    const struct cell *old = stripe_cell(stripe, overlap->i, overlap->column);
    size_t size = array->label->block_size;

    if (!change->cover)
        return;
    if (!update->methods[overlap->i] || old->unsaved) {
        overlap->fragment->result = old->unsaved ? -ENOSPC : -EIO;
        return;
    }
    if (overlap->to - overlap->from == size && (overlap->data || array->layout->thin)) {
        *change = (struct change){change->cover, true, !overlap->data,
                                  overlap->data ? overlap->data : stripe_zeros(stripe, overlap->i)};
        return;
    }
    if (!overlap->whole && !change->made) {
        if (change->cover == COVER_ALL)
            return; /* a later fragment covers all of it */
        if (old->state != CELL_GOOD ||
            stripe_record(stripe, overlap->i)[overlap->column].state == BLOCK_VOID) {
            overlap->fragment->result = -EIO;
            return;
        }
    }

    uint8_t *room = stripe_room(stripe, array->columns + array->m + overlap->column, overlap->i);
    const uint8_t *base = overlap->whole ? stripe_zeros(stripe, 0)
                          : change->made ? change->bytes
                                         : old->bytes;

    if (base != room)
        memcpy(room, base, size);
    if (overlap->data)
        memcpy(room + overlap->from, overlap->data, overlap->to - overlap->from);
    else
        memset(room + overlap->from, 0, overlap->to - overlap->from);
    *change = (struct change){change->cover, true, false, room};
}

/* Sets the states of the row's new record, and what is to be written. The checksums come later. */
static void draft_row(struct update *update, unsigned i)
{
    struct stripe *stripe = update->stripe;
    const struct array *array = update->array;
    struct block_record *next = memcpy(&update->records[(size_t)i * array->columns],
                                       stripe_record(stripe, i), array->columns * sizeof *next);
    uint8_t **writes = &update->writes[(size_t)i * array->columns];
    bool empty = true;

    for (unsigned c = 0; c < array->k; c++) {
        struct change *change = change_at(update, i, c);
        const struct cell *old = stripe_cell(stripe, i, c);

        if (change->made) {
            next[c] = (struct block_record){array->zero_sum, replaced_fingerprint(stripe, i, c),
                                            change->trimmed ? BLOCK_UNWRITTEN : BLOCK_GOOD};
            writes[c] = change->trimmed ? NULL : (uint8_t *)change->bytes;
        } else if (update->methods[i] == RECONSTRUCT_WRITE && old->state != CELL_GOOD) {
            next[c] = (struct block_record){array->zero_sum, FINGERPRINT_NONE, BLOCK_VOID};
            change->bytes = stripe_zeros(stripe, i);
        } else if (update->methods[i] == RECONSTRUCT_WRITE) {
            unsigned state = block_is_undecided(stripe, i, c) ? BLOCK_UNKNOWN
                             : old->faulty && !old->healed    ? BLOCK_DAMAGED
                                                              : BLOCK_GOOD;

            if (next[c].state != BLOCK_VOID && next[c].state != BLOCK_UNWRITTEN &&
                next[c].state != state)
                next[c] = (struct block_record){next[c].sum, FINGERPRINT_NONE, state};
            change->bytes = old->bytes;
        }
        empty &= next[c].state == BLOCK_UNWRITTEN;
    }
    for (unsigned c = array->k; c < array->columns; c++) {
        next[c] = (struct block_record){array->zero_sum, FINGERPRINT_NONE,
                                        empty ? BLOCK_UNWRITTEN : BLOCK_GOOD};
        writes[c] = empty ? NULL : stripe_spare(stripe, c - array->k, i);
    }
}

static void plan_parity(struct computation *computation, unsigned i, struct coding *coding)
{
    const struct update *update = update_of(computation);
    const struct array *array = update->array;
    uint8_t *const *writes = &update->writes[(size_t)i * array->columns];
    bool delta = update->methods[i] == READ_MODIFY_WRITE;

    if (!writes[array->k])
        return;
    coding->kind = update->methods[i];
    for (unsigned c = 0; c < array->k; c++) {
        const struct change *change = change_at(update, i, c);

        if (delta && change->made)
            coding_input(coding, c, stripe_cell(update->stripe, i, c)->bytes);
        if (!delta || change->made)
            coding_input(coding, c, change->bytes);
    }
    for (unsigned c = array->k; c < array->columns; c++) {
        if (delta)
            coding_input(coding, c, stripe_cell(update->stripe, i, c)->bytes);
        coding_output(coding, c, writes[c]);
    }
}

/* Adding a block's old bytes takes them out of the parity, since addition is XOR. */
static void parity_matrix(struct computation *computation, const struct coding *coding,
                          uint8_t *matrix)
{
    const struct array *array = update_of(computation)->array;
    const uint8_t *code = update_of(computation)->stripe->array->stripes->code;

    for (unsigned r = 0; r < array->m; r++)
        for (unsigned n = 0; n < coding->inputs; n++)
            *matrix++ = coding->from[n] < array->k ? code[r * array->k + coding->from[n]]
                                                   : coding->from[n] == array->k + r;
}

/* Where a column comes twice, its later checksum is the new one. */
static void take_sums(struct computation *computation, unsigned i, const struct coding *coding,
                      const uint64_t *sums)
{
    const struct update *update = update_of(computation);
    struct block_record *next = &update->records[(size_t)i * update->array->columns];

    for (unsigned n = 0; n < coding->inputs; n++)
        next[coding->from[n]].sum = sums[n];
    for (unsigned n = 0; n < coding->outputs; n++)
        next[coding->to[n]].sum = sums[coding->inputs + n];
}

/* A crash could bring back the transactions before a trim, until that is retired for good. An
 * unprotected row holds no parity, but does hold its members' data. */
static bool is_unallocated(const struct update *update, unsigned i, bool clients)
{
    const struct stripe *stripe = update->stripe;
    const struct block_record *blocks = stripe_record(stripe, i);

    if (!is_empty(update->array, blocks))
        return !clients && !row_is_protected(update->array, blocks);
    return blocks[update->array->k].fingerprint == FINGERPRINT_NEVER_WRITTEN ||
           record_txn(stripe->array, stripe_row(stripe, i)) <= log_retired(stripe->array);
}

static int commit(struct update *update, bool clients)
{
    struct stripe *stripe = update->stripe;
    const struct array *array = update->array;
    unsigned count = 0;

    for (unsigned i = 0; i < stripe->count; i++) {
        if (!update->methods[i])
            continue;
        for (unsigned c = 0; c < array->first_metadev; c++) {
            bool written = change_at(update, i, c)->made;

            replaced_settle(stripe, i, &array->members[c], written,
                            &update->records[(size_t)i * array->columns + c]);
            guarded_of(array, c)->in_use |= written;
        }
        update->rows[count++] = (struct row_update){
            .row = stripe_row(stripe, i),
            .blocks = &update->records[(size_t)i * array->columns],
            .bytes = &update->writes[(size_t)i * array->columns],
            .unallocated = is_unallocated(update, i, clients),
            /* So that a start after a crash can tell a torn write from an edit. */
            .data_first = row_is_at_an_end(array, stripe_row(stripe, i)),
            .scattered = (size_t)stripe->count * array->label->block_size < SCATTERED_BYTES};
        stripe->written_bytes += (uint64_t)array->m * array->label->block_size;
    }
    return stripe_commit(stripe, update->rows, count);
}

/* Returns the size of the one allocation, which begins with `rows`. */
static size_t take_tables(struct update *update)
{
    size_t rows = update->stripe->count, k = update->array->k, columns = update->array->columns;
    size_t bytes = rows * (sizeof *update->rows + k * sizeof *update->changes +
                           columns * (sizeof *update->records + sizeof *update->writes) +
                           sizeof *update->methods);

    update->rows = loop_take(update->array->loop, bytes);
    update->changes = (struct change *)(update->rows + rows);
    update->records = (struct block_record *)(update->changes + rows * k);
    update->writes = (uint8_t **)(update->records + rows * columns);
    update->methods = (enum method *)(update->writes + rows * columns);
    return bytes;
}

int stripe_update(struct stripe *stripe, struct fragment **fragments, unsigned count,
                  const bool *renew)
{
    struct array *array = stripe->array;
    struct update update = {.computation = {.plan = plan_parity,
                                            .matrix = parity_matrix,
                                            .done = take_sums,
                                            .device = DEVICE_IF_IT_PAYS},
                            .stripe = stripe,
                            .array = array};
    size_t tables_bytes = take_tables(&update);

    stripe->member_time += log_commit_queue(array)->commit_time;
    for (unsigned p = 0; p < count; p++)
        for_each_overlap(&update, fragments[p], note_cover);
    for (unsigned i = 0; i < stripe->count; i++) {
        update.methods[i] = choose_method(&update, i, renew && renew[i]);
        want_blocks(&update, i);
    }

    int result = fetch_old(&update);

    for (unsigned i = 0; !result && i < stripe->count; i++)
        if (awaits_member(&update, i) || begins_on_edit(&update, i))
            update.methods[i] = METHOD_NONE;
    if (!result)
        result = save_lost(&update);
    for (unsigned p = 0; !result && p < count; p++)
        for_each_overlap(&update, fragments[p], apply_overlap);
    for (unsigned i = 0; !result && i < stripe->count; i++)
        if (update.methods[i])
            draft_row(&update, i);
    if (!result)
        result = guard_rebuilding(stripe, update.writes);
    if (!result)
        result = stripe_compute(stripe, &update.computation);
    if (!result)
        result = guard_first_writes(stripe, update.writes);
    if (!result)
        result = commit(&update, count > 0);
    if (result == -ENOSPC)
        guard_give_up(array);
    loop_give(array->loop, update.rows, tables_bytes);
    return result;
}
