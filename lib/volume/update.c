#include "volume/update.h"

#include "array/marks.h"
#include "array/member.h"
#include "array/timing.h"
#include "volume/cook.h"
#include "volume/ends.h"
#include "volume/guard.h"
#include "volume/journal.h"

#include <errno.h>
#include <xxhash.h>

#define SCATTERED_BYTES (32 * KIB)

enum cover {
    COVER_NONE,
    COVER_PART, /* so its old bytes are needed */
    COVER_ALL,
};

enum method {
    METHOD_NONE,
    METHOD_ENCODE, /* from all the row's data */
    METHOD_DELTA,  /* from the old parity, and the old and new bytes of what changes */
};

/* A block as it is to be. */
struct change {
    enum cover cover;
    bool made;    /* `bytes` are settled */
    bool trimmed; /* and are zeros that are not written */
    const uint8_t *bytes;
};

struct update {
    struct cook cook;
    struct span *span;
    struct array *array;
    struct change *changes;       /* by row, then data column */
    enum method *methods;         /* by row */
    struct block_record *records; /* by row, then column */
    uint8_t **writes;             /* likewise */
};

static struct update *update_of(struct cook *cook)
{
    return CONTAINER_OF(cook, struct update, cook);
}

static struct change *change_at(const struct update *update, unsigned i, unsigned column)
{
    return &update->changes[(size_t)i * update->array->k + column];
}

/* The part of one block that a piece covers. */
struct overlap {
    struct piece *piece;
    unsigned i, column;
    size_t from, to;
    bool whole;
    const uint8_t *data; /* for `from`, or NULL */
};

static void for_each_overlap(struct update *update, struct piece *piece,
                             void (*visit)(struct update *, const struct overlap *))
{
    const struct array *array = update->array;

    for (unsigned c = piece->first_column; c < piece->end_column; c++) {
        uint64_t start = geometry_export_offset(array->label, update->span->first, c);

        for (unsigned i = 0; i < update->span->count; i++, start += array->label->block_size) {
            uint64_t row = update->span->first + i;
            uint64_t size = is_striped(array) ? array->label->block_size
                                              : member_bytes(array, &array->members[c], row);
            uint64_t from = MAX(start, piece->offset),
                     to = MIN(start + size, piece->offset + piece->length);

            if (from < to)
                visit(update,
                      &(struct overlap){piece, i, c, from - start, to - start, to - from == size,
                                        piece->data ? piece->data + (from - piece->offset) : NULL});
        }
    }
}

static void note_cover(struct update *update, const struct overlap *overlap)
{
    struct change *change = change_at(update, overlap->i, overlap->column);

    if (overlap->data || change->cover ||
        span_record(update->span, overlap->i)[overlap->column].state != BLOCK_UNWRITTEN)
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
    const struct span *span = update->span;
    const struct array *array = update->array;
    const struct block_record *blocks = span_record(span, i);
    unsigned touched = 0, encode_reads = 0;
    bool wakes = false;
    bool sound = !renew && !row_is_marked(array, blocks) && !is_empty(array, blocks);

    for (unsigned c = 0; c < array->columns; c++) {
        enum cover cover = c < array->k ? change_at(update, i, c)->cover : COVER_NONE;

        touched += cover != COVER_NONE;
        encode_reads += c < array->k && cover != COVER_ALL && !span_is_hollow(span, i, c);
        wakes |= c < array->first_home && !cover && !span_is_hollow(span, i, c);
        if (cover || c >= array->k)
            sound = sound && member_at(array, span->first + i, c)->state == MEMBER_OK;
    }
    if (!touched && !renew)
        return METHOD_NONE;
    return sound && (wakes || touched + array->m < encode_reads) &&
                   2 * touched + array->m <= MAX_DATA
               ? METHOD_DELTA
               : METHOD_ENCODE;
}

/* A record tells what its block replaced, so that a write which the disk has dropped does not pass
 * for an edit. At the ends, the block is read to be sure of that. So is an undecided one, which is
 * saved before it is replaced. */
static bool reads_replaced(const struct update *update, unsigned i, unsigned column)
{
    const struct array *array = update->array;

    return column < array->first_home && change_at(update, i, column)->cover &&
           array->members[column].state == MEMBER_OK &&
           (span_record(update->span, i)[column].state == BLOCK_UNKNOWN ||
            row_is_at_end_of(array, &array->members[column], update->span->first + i));
}

static uint32_t replaced_print(const struct update *update, unsigned i, unsigned column)
{
    const struct array *array = update->array;
    const struct cell *old = span_cell(update->span, i, column);
    const struct block_record *blocks = span_record(update->span, i);

    if (column >= array->first_home || array->members[column].state != MEMBER_OK)
        return PRINT_NONE;
    if (old->faulty && !old->healed)
        return print_of(old->wrong_sum);
    if (row_is_protected(array, blocks))
        return print_of(blocks[column].sum);
    return old->state == CELL_GOOD ? print_of(XXH3_64bits(old->bytes, array->label->block_size))
                                   : PRINT_NONE;
}

/* See missed_write(). A write that changes nothing must not leave that print, since the member may
 * still lack the write before it. */
static void settle_prints(struct update *update, unsigned i)
{
    struct span *span = update->span;
    const struct array *array = update->array;
    const struct block_record *old = span_record(span, i);
    uint64_t batch = page_batch(span->volume, span_page(span, i), span->first + i);

    FOR_EACH_DATA (array, member) {
        unsigned c = member->column;
        struct block_record *next = &update->records[(size_t)i * array->columns + c];
        bool was_good = row_is_protected(array, old) && old[c].state == BLOCK_GOOD;

        if (!change_at(update, i, c)->made) {
            if (was_good && next->state == BLOCK_GOOD && !member->serving &&
                batch <= entry_of(array, member)->missed_after)
                next->print = print_of(next->sum);
        } else if (next->print == print_of(next->sum)) {
            next->print = was_good ? old[c].print : PRINT_NONE;
        }
    }
}

static void want_blocks(struct update *update, unsigned i)
{
    for (unsigned c = 0; update->methods[i] && c < update->array->columns; c++) {
        bool data = c < update->array->k;

        span_cell(update->span, i, c)->given_up = c < update->array->first_home &&
                                                  change_at(update, i, c)->cover &&
                                                  update->span->volume->guarded[c].in_use;
        if (update->methods[i] == METHOD_DELTA
                ? !data || change_at(update, i, c)->cover
                : data &&
                      (change_at(update, i, c)->cover != COVER_ALL || reads_replaced(update, i, c)))
            span_cell(update->span, i, c)->wanted = true;
    }
}

static int fetch_old(struct update *update)
{
    struct span *span = update->span;
    int result = span_fetch(span);
    bool again = false;

    for (unsigned i = 0; !result && i < span->count; i++)
        for (unsigned c = 0; update->methods[i] == METHOD_DELTA && c < update->array->columns; c++)
            if (span_cell(span, i, c)->wanted && span_cell(span, i, c)->state != CELL_GOOD) {
                update->methods[i] = METHOD_ENCODE;
                want_blocks(update, i);
                again = true;
            }
    return again ? span_fetch(span) : result;
}

/* New parity would have to give up a block that an absent member may yet bring back, or that the
 * operator may yet keep. */
static bool awaits_member(const struct update *update, unsigned i)
{
    bool lacking = false, absent = false;

    for (unsigned c = 0; c < update->array->columns; c++) {
        const struct cell *cell = span_cell(update->span, i, c);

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
    for (unsigned c = 0; c < update->array->first_home; c++)
        if (change_at(update, i, c)->cover && span_cell(update->span, i, c)->undecided)
            return true;
    return false;
}

static void apply_overlap(struct update *update, const struct overlap *overlap)
{
    struct span *span = update->span;
    const struct array *array = update->array;
    struct change *change = change_at(update, overlap->i, overlap->column);
    const struct cell *old = span_cell(span, overlap->i, overlap->column);
    size_t size = array->label->block_size;

    if (!change->cover)
        return;
    if (!update->methods[overlap->i]) {
        overlap->piece->result = -EIO;
        return;
    }
    if (overlap->to - overlap->from == size && (overlap->data || is_striped(array))) {
        *change = (struct change){change->cover, true, !overlap->data,
                                  overlap->data ? overlap->data : span_zeros(span, overlap->i)};
        return;
    }
    if (!overlap->whole && !change->made) {
        if (change->cover == COVER_ALL)
            return; /* a later piece covers all of it */
        if (old->state != CELL_GOOD ||
            span_record(span, overlap->i)[overlap->column].state == BLOCK_VOID) {
            overlap->piece->result = -EIO;
            return;
        }
        if (old->unsaved) {
            overlap->piece->result = -ENOSPC;
            return;
        }
    }

    uint8_t *room = span_room(span, array->columns + array->m + overlap->column, overlap->i);
    const uint8_t *base = overlap->whole ? span_zeros(span, 0)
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
    struct span *span = update->span;
    const struct array *array = update->array;
    struct block_record *next = memcpy(&update->records[(size_t)i * array->columns],
                                       span_record(span, i), array->columns * sizeof *next);
    uint8_t **writes = &update->writes[(size_t)i * array->columns];
    bool empty = true;

    for (unsigned c = 0; c < array->k; c++) {
        struct change *change = change_at(update, i, c);
        const struct cell *old = span_cell(span, i, c);

        if (change->made) {
            next[c] = (struct block_record){array->zero_sum, replaced_print(update, i, c),
                                            change->trimmed ? BLOCK_UNWRITTEN : BLOCK_GOOD};
            writes[c] = change->trimmed ? NULL : (uint8_t *)change->bytes;
        } else if (update->methods[i] == METHOD_ENCODE && old->state != CELL_GOOD) {
            next[c] = (struct block_record){array->zero_sum, PRINT_NONE, BLOCK_VOID};
            change->bytes = span_zeros(span, i);
        } else if (update->methods[i] == METHOD_ENCODE) {
            unsigned state = span_is_undecided(span, i, c) ? BLOCK_UNKNOWN
                             : old->faulty && !old->healed ? BLOCK_DAMAGED
                                                           : BLOCK_GOOD;

            if (next[c].state != BLOCK_VOID && next[c].state != BLOCK_UNWRITTEN &&
                next[c].state != state)
                next[c] = (struct block_record){next[c].sum, PRINT_NONE, state};
            change->bytes = old->bytes;
        }
        empty &= next[c].state == BLOCK_UNWRITTEN;
    }
    for (unsigned c = array->k; c < array->columns; c++) {
        next[c] = (struct block_record){array->zero_sum, PRINT_NONE,
                                        empty ? BLOCK_UNWRITTEN : BLOCK_GOOD};
        writes[c] = empty ? NULL : span_room(span, array->m + c, i);
    }
}

static void plan_parity(struct cook *cook, unsigned i, struct recipe *recipe)
{
    const struct update *update = update_of(cook);
    const struct array *array = update->array;
    uint8_t *const *writes = &update->writes[(size_t)i * array->columns];
    bool delta = update->methods[i] == METHOD_DELTA;

    if (!writes[array->k])
        return;
    recipe->kind = update->methods[i];
    for (unsigned c = 0; c < array->k; c++) {
        const struct change *change = change_at(update, i, c);

        if (delta && change->made)
            recipe_input(recipe, c, span_cell(update->span, i, c)->bytes);
        if (!delta || change->made)
            recipe_input(recipe, c, change->bytes);
    }
    for (unsigned c = array->k; c < array->columns; c++) {
        if (delta)
            recipe_input(recipe, c, span_cell(update->span, i, c)->bytes);
        recipe_output(recipe, c, writes[c]);
    }
}

/* Adding a block's old bytes takes them out of the parity, since addition is XOR. */
static void parity_matrix(struct cook *cook, const struct recipe *recipe, uint8_t *matrix)
{
    const struct array *array = update_of(cook)->array;
    const uint8_t *code = update_of(cook)->span->volume->code;

    for (unsigned r = 0; r < array->m; r++)
        for (unsigned n = 0; n < recipe->inputs; n++)
            *matrix++ = recipe->from[n] < array->k ? code[r * array->k + recipe->from[n]]
                                                   : recipe->from[n] == array->k + r;
}

/* Where a column comes twice, its later checksum is the new one. */
static void take_sums(struct cook *cook, unsigned i, const struct recipe *recipe,
                      const uint64_t *sums)
{
    const struct update *update = update_of(cook);
    struct block_record *next = &update->records[(size_t)i * update->array->columns];

    for (unsigned n = 0; n < recipe->inputs; n++)
        next[recipe->from[n]].sum = sums[n];
    for (unsigned n = 0; n < recipe->outputs; n++)
        next[recipe->to[n]].sum = sums[recipe->inputs + n];
}

/* A crash could bring back the batches before a trim, until that is retired for good. An
 * unprotected row holds no parity, but does hold its members' data. */
static bool is_fresh(const struct update *update, unsigned i, bool clients)
{
    const struct span *span = update->span;
    const struct block_record *blocks = span_record(span, i);

    if (!is_empty(update->array, blocks))
        return !clients && !row_is_protected(update->array, blocks);
    return blocks[update->array->k].print == PRINT_NEVER_WRITTEN ||
           page_batch(span->volume, span_page(span, i), span->first + i) <=
               span->volume->journal.retired;
}

static int commit(struct update *update, bool clients)
{
    struct span *span = update->span;
    const struct array *array = update->array;
    struct row_update *rows = NEW(struct row_update, span->count);
    unsigned count = 0;

    for (unsigned i = 0; i < span->count; i++) {
        if (!update->methods[i])
            continue;
        settle_prints(update, i);
        for (unsigned c = 0; c < array->first_home; c++)
            span->volume->guarded[c].in_use |= change_at(update, i, c)->made;
        rows[count++] = (struct row_update){
            .row = span->first + i,
            .page = span_page(span, i),
            .blocks = &update->records[(size_t)i * array->columns],
            .bytes = &update->writes[(size_t)i * array->columns],
            .fresh = is_fresh(update, i, clients),
            .scattered = (size_t)span->count * array->label->block_size < SCATTERED_BYTES};
        span->written_bytes += (uint64_t)array->m * array->label->block_size;
    }

    int64_t began = loop_now(array->loop);
    int result = journal_commit(span->volume, rows, count);

    array_spent(span->array, span->slot, TRACK_WRITE, began);
    free(rows);
    return result;
}

int span_update(struct span *span, struct piece **pieces, unsigned count, const bool *renew)
{
    struct array *array = span->array;
    struct update update = {.cook = {.plan = plan_parity,
                                     .matrix = parity_matrix,
                                     .done = take_sums,
                                     .device = DEVICE_CHECKED},
                            .span = span,
                            .array = array,
                            .changes = NEW(struct change, (size_t)span->count * array->k),
                            .methods = NEW(enum method, span->count),
                            .records =
                                NEW(struct block_record, (size_t)span->count * array->columns),
                            .writes = NEW(uint8_t *, (size_t)span->count * array->columns)};

    for (unsigned p = 0; p < count; p++)
        for_each_overlap(&update, pieces[p], note_cover);
    for (unsigned i = 0; i < span->count; i++) {
        update.methods[i] = choose_method(&update, i, renew && renew[i]);
        want_blocks(&update, i);
    }

    int result = fetch_old(&update);

    for (unsigned i = 0; !result && i < span->count; i++)
        if (awaits_member(&update, i) || begins_on_edit(&update, i))
            update.methods[i] = METHOD_NONE;

    for (unsigned p = 0; !result && p < count; p++)
        for_each_overlap(&update, pieces[p], apply_overlap);
    for (unsigned i = 0; !result && i < span->count; i++)
        if (update.methods[i])
            draft_row(&update, i);
    if (!result)
        result = guard_rebuilding(span, update.writes);
    if (!result)
        result = span_cook(span, &update.cook);
    if (!result)
        result = guard_first_writes(span, update.writes);
    if (!result)
        result = commit(&update, count > 0);
    if (result == -ENOSPC)
        guard_give_up(array);
    free(update.writes);
    free(update.records);
    free(update.methods);
    free(update.changes);
    return result;
}
