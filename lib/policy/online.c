#include "policy/online.h"

#include "policy/doubt.h"
#include "policy/ends.h"
#include "policy/heal.h"
#include "policy/stamps.h"
#include "stripe/read.h"
#include "stripe/reconstruct.h"

#include <errno.h>

int online_resolve(struct stripe *stripe)
{
    if (stripe->troubled)
        loop_exclusive(stripe->array->loop);

    int result = stripe_reconstruct(stripe);

    if (!result && stripe->troubled) {
        stripe->troubled = false;
        if (stripe->array->first_metadev)
            result = doubt_find_edits(stripe);
        if (!result && stripe->heals)
            result = heal_blocks(stripe);
        if (!result && !stripe->scrubs)
            suspect_members(stripe);
    }
    return result ? result : stripe->array->view->suspended ? -EIO : 0;
}

int online_fetch(struct stripe *stripe)
{
    return stripe_read(stripe, ALSO_NOTHING) ?: online_resolve(stripe);
}

/* The mark stays until the block has been read and found right, or has been repaired. */
bool block_is_undecided(const struct stripe *stripe, unsigned i, unsigned column)
{
    const struct cell *cell = stripe_cell(stripe, i, column);

    return cell->undecided || (stripe_record(stripe, i)[column].state == BLOCK_UNKNOWN &&
                               (cell->state != CELL_GOOD || cell->absent));
}

static unsigned state_seen(const struct stripe *stripe, unsigned i, unsigned column)
{
    const struct cell *cell = stripe_cell(stripe, i, column);
    unsigned state = stripe_record(stripe, i)[column].state;

    if (state == BLOCK_UNPROTECTED && cell->stale && column < stripe->array->k)
        return BLOCK_VOID;
    if (state != BLOCK_GOOD && state != BLOCK_DAMAGED && state != BLOCK_LOST &&
        state != BLOCK_UNKNOWN)
        return state;
    if (block_is_undecided(stripe, i, column))
        return BLOCK_UNKNOWN;
    if (cell->state == CELL_GOOD)
        return cell->faulty && !cell->healed ? BLOCK_DAMAGED : BLOCK_GOOD;
    if (cell->state == CELL_LACKING && (cell->wanted || cell->faulty) && column < stripe->array->k)
        return BLOCK_LOST;
    return cell->faulty ? BLOCK_DAMAGED : state;
}

/* By its fingerprint, a later start or write knows a lost block that may hold an edit. */
static uint32_t print_seen(const struct stripe *stripe, unsigned i, unsigned column)
{
    const struct array *array = stripe->array;
    const struct member *member = &array->members[column];
    const struct cell *cell = stripe_cell(stripe, i, column);
    bool unexplained = member->state == MEMBER_REBUILDING && cell->presence == PRESENCE_READ &&
                       !(entry_of(array, member)->flags & ENTRY_LICENCE) &&
                       !is_dropped_write(&stripe_record(stripe, i)[column], cell->sum);

    return cell->faulty && (cell->undecided || guarded_of(array, column)->doubted || unexplained)
               ? fingerprint_of(cell->sum)
               : FINGERPRINT_NONE;
}

/* The member is being moved or rebuilt, or has been copied, so its new disk has only a filler. */
static bool stays_unread(const struct stripe *stripe, unsigned i, unsigned column)
{
    const struct array *array = stripe->array;
    const struct member *member = &array->members[column];

    return column < array->first_metadev &&
           block_awaits_reading(&stripe_record(stripe, i)[column]) &&
           (member->disk->mirror || entry_of(array, member)->flags & ENTRY_REPLACED ||
            (member->state == MEMBER_OK && !member_is_stamped_disk(array, member)));
}

static bool needs_marks(const struct stripe *stripe, unsigned i)
{
    for (unsigned c = 0; c < stripe->array->columns; c++)
        if (state_seen(stripe, i, c) != stripe_record(stripe, i)[c].state ||
            stays_unread(stripe, i, c))
            return true;
    return false;
}

static int commit_marks(struct stripe *stripe)
{
    unsigned columns = stripe->array->columns;
    unsigned count = 0;

    for (unsigned i = 0; i < stripe->count; i++)
        count += needs_marks(stripe, i);
    if (!count)
        return 0;
    loop_exclusive(stripe->array->loop);

    struct row_update *updates = NEW(struct row_update, count);
    struct block_record *blocks = NEW(struct block_record, (size_t)count * columns);
    uint8_t *nothing[MAX_COLUMNS] = {0};

    for (unsigned i = 0, n = 0; i < stripe->count; i++) {
        if (!needs_marks(stripe, i))
            continue;
        updates[n] = (struct row_update){.row = stripe_row(stripe, i),

                                         .blocks = blocks + (size_t)n * columns,
                                         .bytes = nothing};
        for (unsigned c = 0; c < columns; c++) {
            updates[n].blocks[c] = stripe_record(stripe, i)[c];
            updates[n].blocks[c].state = state_seen(stripe, i, c);
            if (c < stripe->array->first_metadev &&
                stripe_record(stripe, i)[c].state == BLOCK_GOOD &&
                updates[n].blocks[c].state != BLOCK_GOOD)
                updates[n].blocks[c].fingerprint = print_seen(stripe, i, c);
            if (stays_unread(stripe, i, c))
                updates[n].blocks[c].fingerprint = FINGERPRINT_NONE;
            if (updates[n].blocks[c].state == BLOCK_VOID &&
                stripe_record(stripe, i)[c].state != BLOCK_VOID)
                updates[n].blocks[c] =
                    (struct block_record){stripe->array->zero_sum, FINGERPRINT_NONE, BLOCK_VOID};
        }
        n++;
    }

    int result = stripe_commit(stripe, updates, count);

    free(blocks);
    free(updates);
    return result;
}

/* Readers share the lock, but each new record must build on the one before, so they take turns. */
int online_mark(struct stripe *stripe)
{
    if (stripe->access != ROWS_SHARED)
        return commit_marks(stripe);
    lock_take(stripe->array->loop, &stripe->locks[0]->marking);

    int result = commit_marks(stripe);

    lock_give(&stripe->locks[0]->marking);
    return result;
}

int online_record(struct stripe *stripe)
{
    for (unsigned i = 0; i < stripe->count; i++)
        for (unsigned c = 0; c < stripe->array->columns; c++) {
            const struct member *member = stripe_member(stripe, i, c);
            const struct cell *cell = stripe_cell(stripe, i, c);

            stripe->counts->unknown[member->index] += cell->undecided;
            stripe->counts->damaged[member->index] +=
                cell->faulty && !cell->undecided && member->state == MEMBER_OK;
            stripe->counts->repaired[member->index] += cell->healed;
        }
    return online_mark(stripe);
}
