#include "job/refill.h"

#include "array/member.h"
#include "job/overwrite.h"
#include "job/row.h"

#include <errno.h>

static struct refill *refill_of(struct pass *pass)
{
    return CONTAINER_OF(pass, struct refill, pass);
}

/* The first k members in service, so as much data as there is. False if there are fewer. */
static bool choose_sources(const struct array *array, bool *columns)
{
    unsigned count = 0;

    FOR_EACH_MEMBER (array, member) {
        columns[member->column] = count < array->k && member->state == MEMBER_OK;
        count += columns[member->column];
    }
    return count == array->k;
}

/* If good sources gave a bad block, the CPU says whether the device or the parity is to blame. */
static int confirm_failure(struct batch *batch, unsigned i, const struct plan *plan)
{
    uint64_t made[MAX_PARITY];

    for (unsigned n = 0; n < plan->outputs; n++)
        made[n] = batch_block(batch, plan->output[n], i)->made;
    batch_compute_row(batch, i, plan, NULL);
    for (unsigned n = 0; n < plan->outputs; n++)
        if (made[n] != batch_block(batch, plan->output[n], i)->made)
            return batch_accuse(batch, "it rebuilt a block that the CPU does not confirm");
    return 0;
}

/* Decodes the whole batch on its engine, and clears `slow` for the rows that came out right. */
static int decode_batch(struct refill *refill, struct batch *batch, bool *slow)
{
    const struct array *array = batch->array;
    struct plan plan = {0};
    bool sources[MAX_COLUMNS];

    if (!choose_sources(array, sources))
        return 0;

    int result = batch_read(batch, sources, NULL);

    plan_add_read(&plan, batch);
    for (unsigned c = 0; c < array->columns; c++)
        if (refill->target[c])
            plan_add_output(&plan, array, c);
    if (!result)
        result = batch_compute(batch, &plan);
    if (!result)
        result = batch_confirm_outputs(batch, &plan);
    for (unsigned i = 0; !result && i < batch->count; i++) {
        bool sound = true;
        bool right = true;

        for (unsigned n = 0; n < plan.inputs; n++)
            sound &= block_matches(batch, plan.input[n], i);
        for (unsigned n = 0; n < plan.outputs; n++)
            right &= batch_block(batch, plan.output[n], i)->made ==
                     batch_record(batch, i)[plan.output[n]].sum;
        slow[i] = !sound || !right;
        if (sound && !right)
            result = confirm_failure(batch, i, &plan);
    }
    return result;
}

static void note_restored(struct block_record *record)
{
    if (record->state == BLOCK_VOID || record->state == BLOCK_REWRITTEN)
        *record = (struct block_record){record->sum, MAX(record->print, PRINT_NONE), BLOCK_VOID};
    else if (record->state != BLOCK_GOOD)
        *record = (struct block_record){record->sum, PRINT_NONE, BLOCK_GOOD};
}

/* What is on the target stays there, and its print keeps a sync from taking it for an edit. A void
 * block's print is in use, so that gets zeros instead. */
static void note_unrestored(struct batch *batch, unsigned c, unsigned i,
                            struct block_record *record)
{
    const struct array *array = batch->array;
    bool data = c < array->k;

    if (record->state == BLOCK_VOID || record->state == BLOCK_REWRITTEN) {
        note_restored(record);
        memset(batch_bytes(batch, c, i), 0, array->label->block_size);
        batch_block(batch, c, i)->to_write = true;
    } else if (data ? member_bytes(array, &array->members[c], batch->rows[i]) > 0
                    : record->state != BLOCK_UNPROTECTED) {
        record->state = data ? BLOCK_LOST : BLOCK_DAMAGED;
        record->print = block_print(batch, c, i);
        array->label->entries[c].flags |= data ? ENTRY_GAPS : 0;
    }
}

/* Where a member grew and the sync did not get there, the record still tells of padding. */
static bool was_never_synced(const struct array *array, unsigned c, uint64_t row,
                             const struct block_record *record)
{
    uint64_t offset = row * array->label->block_size;
    const struct entry *entry = &array->label->entries[c];

    return c < array->k && offset >= entry->synced_size && offset < entry->size &&
           record->sum == array->zero_sum;
}

static void finish_row(struct refill *refill, struct batch *batch, unsigned i, bool slow)
{
    const struct array *array = batch->array;
    struct block_record blocks[MAX_COLUMNS];

    row_count(batch, i);
    row_marks(batch, i, slow ? row_outlook(batch, i) : OUTLOOK_RESTORABLE, blocks);
    if (slow) {
        row_restore(batch, i, refill->target);
        if (row_outlook(batch, i) == OUTLOOK_LOST)
            row_list_lost(batch, i);
    }
    for (unsigned c = 0; c < array->columns; c++) {
        if (!refill->target[c])
            continue;
        if (slow && !block_matches(batch, c, i)) {
            note_unrestored(batch, c, i, &blocks[c]);
            continue;
        }
        note_restored(&blocks[c]);
        if (was_never_synced(array, c, batch->rows[i], &blocks[c]))
            blocks[c] = (struct block_record){blocks[c].sum, PRINT_NONE, BLOCK_VOID};
        batch_block(batch, c, i)->to_write = !refill->empty[c] || blocks[c].sum != array->zero_sum;
        batch->counts.repaired[c] += member_bytes(array, &array->members[c], batch->rows[i]) > 0;
    }
    row_update(batch, i, blocks);
}

static int check_members(struct refill *refill)
{
    struct job *job = refill->pass.job;
    const struct array *array = job->array;

    FOR_EACH_MEMBER (array, member)
        if (refill->target[member->column] && member->state != MEMBER_REBUILDING)
            return job_fail_rebuild(job, member);

    /* The rows would be listed as lost, though the members that have gone may return. */
    return array->dropped ? job_refuse_absences(job) : 0;
}

static bool is_guarded(const struct refill *refill, const struct member *member)
{
    return refill->target[member->column] &&
           entry_of(refill->pass.job->array, member)->flags & ENTRY_GUARDED;
}

static int refill_batch(struct pass *pass, struct batch *batch)
{
    struct refill *refill = refill_of(pass);
    bool *slow = memset(NEW(bool, batch->count), true, batch->count);
    bool everything[MAX_COLUMNS];
    int result = check_members(refill);

    memset(everything, true, sizeof everything);
    if (!result)
        result = decode_batch(refill, batch, slow);
    if (!result && memchr(slow, true, batch->count)) {
        result = batch_read(batch, everything, slow);
        for (unsigned i = 0; !result && i < batch->count; i++)
            if (slow[i]) {
                batch_hash_row(batch, i);
                row_find_copies(batch, i);
            }
        if (!result)
            batch_doubt(batch);
    }
    if (!result)
        result = check_members(refill);
    for (unsigned i = 0; !result && i < batch->count; i++)
        finish_row(refill, batch, i, slow[i]);
    free(slow);
    FOR_EACH_MEMBER (batch->array, member)
        if (!result && is_guarded(refill, member))
            result = overwrite_guard(batch, member);
    FOR_EACH_DATA (batch->array, member)
        if (!result && refill->target[member->column])
            read_only_hold_back(batch, member, &refill->held);
    return result ? result : batch_write(batch);
}

static bool passes_hole(struct pass *pass, uint64_t row)
{
    const struct refill *refill = refill_of(pass);
    const struct array *array = pass->job->array;
    const struct block_record *blocks = window_row(&pass->window, row);

    if (!pass_expects_zeros(pass, row))
        return false;
    for (unsigned c = 0; c < array->columns; c++)
        if (refill->target[c] &&
            ((!refill->empty[c] && !pass->writes[c]) || blocks[c].sum != array->zero_sum ||
             was_never_synced(array, c, row, &blocks[c])))
            return false;
    for (unsigned c = 0; c < array->columns; c++)
        pass->job->counts.repaired[c] +=
            refill->target[c] && member_bytes(array, &array->members[c], row);
    return true;
}

static void loaded(struct pass *pass)
{
    FOR_EACH_PARITY (pass->job->array, member)
        if (is_guarded(refill_of(pass), member) &&
            overwrite_guard_records(pass->job, &pass->window, member, pass->first))
            pass->failed = true;
    if (refill_of(pass)->new_home)
        memset(pass->window.dirty, true, pass->window.pages);
}

static void checkpoint(struct pass *pass, uint64_t row)
{
    struct array *array = pass->job->array;

    if (check_members(refill_of(pass))) {
        pass->failed = true;
        return;
    }
    array->label->recorded_rows = MAX(array->label->recorded_rows, row);
    FOR_EACH_MEMBER (array, member)
        if (refill_of(pass)->target[member->column])
            entry_of(array, member)->rebuilt_rows = row;
}

/* Past the recorded rows a data member is lost, and those rows get records that say so. */
int refill_run(struct refill *refill, struct job *job)
{
    const struct array *array = job->array;
    struct pass *pass = &refill->pass;

    *pass = (struct pass){.job = job,
                          .first = UINT64_MAX,
                          .checkpoint_at_once = true,
                          .run = refill_batch,
                          .loaded = loaded,
                          .passes_hole = passes_hole,
                          .checkpoint = checkpoint};
    choose_sources(array, pass->reads);
    FOR_EACH_MEMBER (array, member) {
        if (!refill->target[member->column])
            continue;
        pass->writes[member->column] = !is_data(array, member);
        pass->first = MIN(pass->first, entry_of(array, member)->rebuilt_rows);
        pass->end = MAX(pass->end, is_data(array, member)
                                       ? divide_up(member->extent, array->label->block_size)
                                       : array->label->recorded_rows);
    }

    int result = pass_run(pass);

    FOR_EACH_DATA (array, member)
        if (!result && refill->target[member->column])
            result = read_only_finish(job, member, &refill->held);
    last_blocks_free(&refill->held);
    return result;
}
