#include "job/row.h"

#include "array/member.h"
#include "array/tally.h"
#include "job/stand_in.h"

bool block_matches(const struct batch *batch, unsigned column, unsigned i)
{
    const struct batch_block *block = batch_block(batch, column, i);
    const struct block_record *blocks = batch_record(batch, i);

    return block->presence == PRESENCE_READ && block->sum == blocks[column].sum &&
           row_is_protected(batch->array, blocks);
}

uint32_t block_print(const struct batch *batch, unsigned column, unsigned i)
{
    const struct batch_block *block = batch_block(batch, column, i);

    return block->presence == PRESENCE_READ ? print_of(block->sum) : PRINT_UNREADABLE;
}

bool damage_may_be_edit(const struct batch *batch, unsigned column, unsigned i)
{
    return batch_record(batch, i)[column].state == BLOCK_DAMAGED &&
           batch_block(batch, column, i)->presence == PRESENCE_READ;
}

/* For a data block that differs, when its record does not know the bytes. */
static enum verdict verdict_by_trust(const struct batch *batch, unsigned column)
{
    switch (batch->array->members[column].trust) {
    case TRUST_CLEAN:
        return VERDICT_DAMAGE;
    case TRUST_CHANGED:
        return VERDICT_CHANGE;
    default:
        return VERDICT_UNKNOWN;
    }
}

enum verdict block_verdict(const struct batch *batch, unsigned column, unsigned i)
{
    const struct block_record *record = &batch_record(batch, i)[column];
    enum presence presence = batch_block(batch, column, i)->presence;
    bool data = column < batch->array->k;

    if (presence == PRESENCE_UNREAD || batch->array->members[column].state != MEMBER_OK ||
        (!data && record->state == BLOCK_UNPROTECTED))
        return VERDICT_UNSEEN;
    if (block_matches(batch, column, i))
        return VERDICT_SAME;
    if (presence == PRESENCE_UNREADABLE || !data)
        return VERDICT_DAMAGE;

    /* Past the end of a member that has shrunk, zeros are padding, not the known damage. */
    bool has_bytes = member_bytes(batch->array, &batch->array->members[column], batch->rows[i]);
    bool known = has_bytes && record->print == block_print(batch, column, i);

    switch (record->state) {
    case BLOCK_UNPROTECTED:
    case BLOCK_REWRITTEN:
        return VERDICT_CHANGE;
    case BLOCK_VOID:
        if (known || record->print == PRINT_UNREADABLE)
            return VERDICT_CHANGE;
        /* What a rebuild leaves when it cannot restore even the placeholder. */
        if (has_bytes && batch_block(batch, column, i)->sum == batch->array->zero_sum)
            return VERDICT_DAMAGE;
        break;
    case BLOCK_DAMAGED:
        if (known && !(batch->job->takes_damage[column] && damage_may_be_edit(batch, column, i)))
            return VERDICT_DAMAGE;
        break;
    case BLOCK_LOST:
        if (known)
            return VERDICT_DAMAGE;
        break;
    case BLOCK_UNKNOWN:
        /* It differed in this way before the file's mtime moved, so that edit does not explain it.
         */
        if (known && batch->array->members[column].trust == TRUST_CHANGED &&
            !(batch->job->request.kind == JOB_SYNC && batch->job->request.named[column]))
            return VERDICT_UNKNOWN;
        break;
    default:
        break;
    }
    return verdict_by_trust(batch, column);
}

static bool is_at_hand(const struct batch *batch, unsigned column, unsigned i)
{
    const struct block_record *blocks = batch_record(batch, i);

    return block_matches(batch, column, i) ||
           (row_is_protected(batch->array, blocks) && blocks[column].sum == batch->array->zero_sum);
}

/* Its index among the copies of the ends, or -1. */
static int copy_of(const struct batch *batch, unsigned column, unsigned i)
{
    const struct block_record *blocks = batch_record(batch, i);

    return row_is_protected(batch->array, blocks)
               ? copies_find(&batch->job->copies, blocks[column].sum)
               : -1;
}

bool block_is_known(const struct batch *batch, unsigned column, unsigned i)
{
    return is_at_hand(batch, column, i) || copy_of(batch, column, i) >= 0;
}

/* The log's lock lets only one fiber do the reading. */
void row_find_copies(struct batch *batch, unsigned i)
{
    struct array *array = batch->array;
    bool needed = false;

    for (unsigned c = 0; c < array->k; c++)
        needed |= !is_at_hand(batch, c, i);
    if (!needed || array->label->copies.state == COPIES_NONE || batch->job->copies.array)
        return;
    lock_take(array->loop, &array->log_lock);
    if (!batch->job->copies.array) {
        struct copies copies;

        copies_load(&copies, array);
        batch->job->copies = copies;
    }
    lock_give(&array->log_lock);
}

enum outlook row_outlook(const struct batch *batch, unsigned i)
{
    unsigned known = 0;

    for (unsigned c = 0; c < batch->array->columns; c++)
        known += block_is_known(batch, c, i);
    return known >= batch->array->k ? OUTLOOK_RESTORABLE : OUTLOOK_LOST;
}

void row_count(struct batch *batch, unsigned i)
{
    for (unsigned c = 0; c < batch->array->columns; c++) {
        enum verdict verdict = block_verdict(batch, c, i);

        batch->counts.changed[c] +=
            verdict == VERDICT_CHANGE && batch_record(batch, i)[c].state != BLOCK_UNPROTECTED;
        batch->counts.damaged[c] += verdict == VERDICT_DAMAGE;
        batch->counts.unknown[c] += verdict == VERDICT_UNKNOWN;
    }
}

static void mark_void(struct block_record *record, enum verdict verdict)
{
    if (verdict == VERDICT_CHANGE)
        record->state = BLOCK_REWRITTEN;
    else if (verdict == VERDICT_SAME)
        record->state = record->print == PRINT_UNREADABLE ? BLOCK_GOOD : BLOCK_VOID;
}

static void mark_damage(struct block_record *record, uint32_t print, enum outlook outlook)
{
    bool was_marked = record->state == BLOCK_DAMAGED || record->state == BLOCK_LOST;

    if (print != PRINT_UNREADABLE || !was_marked)
        record->print = print;
    if (outlook != OUTLOOK_UNEXAMINED || !was_marked)
        record->state = outlook == OUTLOOK_LOST ? BLOCK_LOST : BLOCK_DAMAGED;
}

void row_marks(const struct batch *batch, unsigned i, enum outlook outlook,
               struct block_record *blocks)
{
    const struct array *array = batch->array;
    unsigned sound =
        row_is_protected(array, batch_record(batch, i)) ? BLOCK_GOOD : BLOCK_UNPROTECTED;

    memcpy(blocks, batch_record(batch, i), array->columns * sizeof *blocks);
    for (unsigned c = 0; c < array->columns; c++) {
        struct block_record *record = &blocks[c];
        enum verdict verdict = block_verdict(batch, c, i);
        bool can_be_lost = c < array->k && !block_is_known(batch, c, i);

        if (verdict == VERDICT_UNSEEN || record->state == BLOCK_UNPROTECTED)
            continue;
        if (record->state == BLOCK_VOID || record->state == BLOCK_REWRITTEN)
            mark_void(record, verdict);
        else if (verdict == VERDICT_DAMAGE)
            mark_damage(record, block_print(batch, c, i),
                        can_be_lost ? outlook : OUTLOOK_RESTORABLE);
        else if (verdict == VERDICT_UNKNOWN && record->state != BLOCK_LOST)
            *record = (struct block_record){record->sum, block_print(batch, c, i), BLOCK_UNKNOWN};
        else if (verdict != VERDICT_UNKNOWN && record->state != BLOCK_GOOD)
            *record = (struct block_record){record->sum, PRINT_NONE, sound};
    }
}

void row_update(struct batch *batch, unsigned i, const struct block_record *blocks)
{
    size_t bytes = batch->array->columns * sizeof *blocks;

    if (memcmp(batch_record(batch, i), blocks, bytes) == 0)
        return;
    memcpy(batch_record(batch, i), blocks, bytes);
    window_touch(batch->window, batch->rows[i]);
}

void row_list_lost(struct batch *batch, unsigned i)
{
    FOR_EACH_DATA (batch->array, member)
        if (member_is_out(member) && !block_is_known(batch, member->column, i))
            tally_lose(batch->array, batch->job->lost, member->column, batch->rows[i]);
}

static void accept_block(struct batch *batch, unsigned column, unsigned i, const uint8_t *bytes)
{
    struct batch_block *block = batch_block(batch, column, i);

    memcpy(batch_bytes(batch, column, i), bytes, batch->array->label->block_size);
    block->sum = batch_record(batch, i)[column].sum;
    block->presence = PRESENCE_READ;
}

/* A copy has to be read first, so it stands in only where the row lacks k other blocks. */
static void choose_inputs(const struct batch *batch, unsigned i, unsigned shunned,
                          struct plan *plan, int *copies)
{
    const struct array *array = batch->array;

    for (unsigned c = 0; c < array->columns && plan->inputs < array->k; c++)
        if (c != shunned && is_at_hand(batch, c, i)) {
            copies[plan->inputs] = -1;
            plan->input[plan->inputs++] = (uint8_t)c;
        }
    for (unsigned c = 0; c < array->columns && plan->inputs < array->k; c++)
        if (c != shunned && !is_at_hand(batch, c, i) &&
            (copies[plan->inputs] = copy_of(batch, c, i)) >= 0)
            plan->input[plan->inputs++] = (uint8_t)c;
}

/* Decodes without column `shunned`. Returns whether nothing is left to try. */
static bool try_restore(struct batch *batch, unsigned i, const bool *wanted, unsigned shunned)
{
    const struct array *array = batch->array;
    struct plan plan = {0};
    bool usable[MAX_COLUMNS];
    int copies[MAX_DATA];
    bool done = true;

    choose_inputs(batch, i, shunned, &plan, copies);
    if (plan.inputs < array->k)
        return true;
    for (unsigned c = 0; c < array->columns; c++) {
        usable[c] = block_matches(batch, c, i);
        if (wanted[c] && !usable[c] && !memchr(plan.input, (int)c, plan.inputs))
            plan_add_output(&plan, array, c);
    }
    if (plan.outputs) {
        batch_compute_row(batch, i, &plan, usable);
        stand_ins_add(batch, i, &plan, copies);
    }
    for (unsigned n = 0; n < plan.outputs; n++) {
        unsigned c = plan.output[n];

        if (batch_block(batch, c, i)->made == batch_record(batch, i)[c].sum)
            accept_block(batch, c, i, batch_spare(batch, n, i));
        else
            done = false;
    }
    return done;
}

/* Parity that was miscalculated matches its own checksum, so each is left out in turn. */
void row_restore(struct batch *batch, unsigned i, const bool *wanted)
{
    const struct array *array = batch->array;

    for (unsigned c = 0; c < array->columns; c++) {
        if (!wanted[c] || block_matches(batch, c, i))
            continue;

        int copy = copy_of(batch, c, i);

        if (is_at_hand(batch, c, i)) {
            accept_block(batch, c, i, array->zeros);
        } else if (copy >= 0 &&
                   copies_read(&batch->job->copies, (unsigned)copy, batch_spare(batch, 0, i))) {
            accept_block(batch, c, i, batch_spare(batch, 0, i));
            REACHED(array->env, copies_served);
        }
    }
    if (try_restore(batch, i, wanted, array->columns))
        return;
    for (unsigned c = array->k; c < array->columns; c++)
        if (block_is_known(batch, c, i) && try_restore(batch, i, wanted, c))
            return;
}

void row_encode(struct batch *batch, unsigned i)
{
    const struct array *array = batch->array;
    struct plan plan = {0};

    for (unsigned c = 0; c < array->columns; c++)
        if (c < array->k)
            plan.input[plan.inputs++] = (uint8_t)c;
        else
            plan_add_output(&plan, array, c);
    batch_compute_row(batch, i, &plan, NULL);
}
