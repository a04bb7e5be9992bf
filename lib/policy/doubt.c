#include "policy/doubt.h"

#include "membership/member.h"
#include "policy/ends.h"
#include "policy/foreign.h"
#include "stripe/repair.h"

#include <errno.h>

static const struct block_record *block_record_of(const struct stripe *stripe,
                                                  const struct block *block)
{
    return &stripe_record(stripe, block->i)[block->column];
}

/* On a member that is being filled, a wrong block is expected, unless the member is only catching
 * up and has missed no write to that block. */
static bool should_be_right(const struct stripe *stripe, const struct block *block)
{
    return block->member->state == MEMBER_OK ||
           (guarded_of(stripe->array, block->column)->catching_up &&
            !missed_write(stripe->array, stripe_row(stripe, block->i), block->member));
}

static bool is_to_be_judged(const struct repair *repair, const struct block *block)
{
    const struct stripe *stripe = repair->stripe;
    const struct cell *cell = block->cell;

    return is_bare_data(repair->array, block->member) && block->member->serving && cell->faulty &&
           !cell->healed && !cell->stale && !cell->undecided && !cell->given_up &&
           (cell->state == CELL_GOOD || !members_out(repair->array)) &&
           block_record_of(stripe, block)->state != BLOCK_DAMAGED &&
           !is_dropped_write(block_record_of(stripe, block), cell->sum) &&
           should_be_right(stripe, block);
}

/* Zeros are what a member reads as when it has lost its contents, so they count as part of an edit
 * only beside other undecided blocks. */
static bool may_be_edit(const struct stripe *stripe, const struct block *block,
                        enum foreign foreign)
{
    const struct guarded *guarded = guarded_of(stripe->array, block->column);
    uint64_t row = stripe_row(stripe, block->i);
    bool unverified = guarded->doubted ||
                      (guarded->unverified && !row_is_at_end_of(stripe->array, block->member, row));

    if (!block->found)
        return false;
    if (guarded->has_undecided || block_record_of(stripe, block)->state == BLOCK_UNKNOWN)
        return true;
    if (is_all_zeros(block->found, block->length))
        return false;
    if (foreign == EVIDENCE_SURE)
        return true;
    return (foreign == EVIDENCE_WEAK || unverified) &&
           !(block->cell->state == CELL_GOOD &&
             differs_like_rot(stripe->array, block->member, row, block->found, block->cell->bytes));
}

static void judge_column(struct repair *repair, unsigned column)
{
    struct stripe *stripe = repair->stripe;
    struct guarded *guarded = guarded_of(stripe->array, column);
    unsigned count = repair_read(repair, column, NULL);
    enum foreign foreign = count && !guarded->has_undecided
                               ? foreign_evidence(stripe->array, repair->blocks->member)
                               : EVIDENCE_NONE;

    for (const struct block *block = repair->blocks; block < repair->blocks + count; block++) {
        block->cell->undecided = may_be_edit(stripe, block, foreign);
        guarded->has_undecided |= block->cell->undecided;
    }
}

int doubt_find_edits(struct stripe *stripe)
{
    struct repair *repair = repair_new(stripe);

    repair_choose(repair, is_to_be_judged);
    for (unsigned c = 0; repair->count && c < stripe->array->first_metadev; c++)
        judge_column(repair, c);
    return repair_finish(repair);
}

static bool is_undecided(const struct repair *repair, const struct block *block)
{
    (void)repair;
    return block->cell->undecided;
}

/* New parity would give up any block of the row that is neither right nor about to be taken. */
static bool row_can_be_renewed(const struct stripe *stripe, unsigned i, const bool *named)
{
    for (unsigned c = 0; c < stripe->array->k; c++)
        if (stripe_cell(stripe, i, c)->state != CELL_GOOD &&
            !(named[c] && stripe_cell(stripe, i, c)->undecided))
            return false;
    return true;
}

static void take_column(struct repair *repair, unsigned column, const bool *named, bool *renew)
{
    size_t size = repair->array->label->block_size;
    unsigned count = repair_read(repair, column, NULL);

    for (const struct block *block = repair->blocks; block < repair->blocks + count; block++) {
        struct cell *cell = block->cell;

        if (!block->found || !row_can_be_renewed(repair->stripe, block->i, named))
            continue;
        memcpy(cell->bytes, block->found, block->length);
        memset(cell->bytes + block->length, 0, size - block->length);
        *cell = (struct cell){.bytes = cell->bytes, .state = CELL_GOOD, .wanted = true};
        renew[block->i] = true;
    }
}

int doubt_take_edits(struct stripe *stripe, const bool *named, bool *renew)
{
    struct repair *repair = repair_new(stripe);
    bool none[MAX_DATA] = {0};

    repair_choose(repair, is_undecided);
    for (unsigned c = 0; repair->count && c < stripe->array->first_metadev; c++)
        if (named[c])
            take_column(repair, c, named, renew);

    int result = repair_finish(repair);

    /* A block that could be read a moment ago, and now cannot. */
    for (unsigned i = 0; !result && i < stripe->count; i++)
        if (renew[i] && !row_can_be_renewed(stripe, i, none))
            result = -EAGAIN;
    return result;
}

void doubt_note_compared(struct array *array, unsigned column, struct write_count before,
                         uint64_t unmended, uint64_t undecided)
{
    struct guarded *guarded = guarded_of(array, column);

    guarded->verified = before;
    guarded->has_undecided = undecided;
    guarded->unverified &= unmended > 0;
    guarded->doubted &= unmended > 0;
}
