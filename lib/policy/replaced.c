#include "policy/replaced.h"

#include "membership/member.h"
#include "policy/ends.h"

#include <xxhash.h>

/* At the ends, the block is read to be sure of its fingerprint. So is one that is saved before it
 * is replaced: it is known to be wrong, or a catch-up has yet to look at it. */
bool replaced_is_read(const struct stripe *stripe, unsigned i, unsigned column)
{
    const struct array *array = stripe->array;
    const struct member *member = &array->members[column];
    const struct block_record *own = &stripe_record(stripe, i)[column];
    uint64_t row = stripe_row(stripe, i);

    if (column >= array->first_metadev || !member->serving)
        return false;

    const struct entry *entry = entry_of(array, member);

    if (member->state != MEMBER_OK && row >= entry->rebuilt_rows)
        return !(entry->flags & ENTRY_LICENCE);
    return own->state == BLOCK_UNKNOWN || own->state == BLOCK_DAMAGED ||
           (own->state == BLOCK_LOST && own->fingerprint != FINGERPRINT_NONE) ||
           row_is_at_end_of(array, member, row);
}

/* An absent member keeps what the first write that it missed has replaced. By that its catch-up
 * knows a block that nobody has edited meanwhile. A wrong guess only has the block saved. */
static uint32_t kept_fingerprint(const struct stripe *stripe, unsigned i,
                                 const struct member *member)
{
    struct array *array = stripe->array;
    const struct block_record *blocks = stripe_record(stripe, i);
    const struct block_record *own = &blocks[member->index];
    uint64_t row = stripe_row(stripe, i);
    bool took_last_write = record_txn(array, row) <= member->left_at &&
                           (member->left_whole || row < entry_of(array, member)->rebuilt_rows);

    if (!row_is_protected(array, blocks))
        return FINGERPRINT_NONE;
    if (own->state != BLOCK_GOOD)
        return FINGERPRINT_IN_DOUBT;
    return missed_write(array, row, member) && own->fingerprint != FINGERPRINT_NONE &&
                   !took_last_write
               ? own->fingerprint
               : fingerprint_of(own->sum);
}

uint32_t replaced_fingerprint(const struct stripe *stripe, unsigned i, unsigned column)
{
    const struct array *array = stripe->array;
    const struct cell *old = stripe_cell(stripe, i, column);
    const struct block_record *blocks = stripe_record(stripe, i);

    if (column >= array->first_metadev)
        return FINGERPRINT_NONE;
    if (!array->members[column].serving)
        return kept_fingerprint(stripe, i, &array->members[column]);
    if (array->members[column].state != MEMBER_OK)
        return FINGERPRINT_NONE;
    if (old->faulty && !old->healed)
        return fingerprint_of(old->sum);
    if (row_is_protected(array, blocks))
        return fingerprint_of(blocks[column].sum);
    return old->state == CELL_GOOD
               ? fingerprint_of(XXH3_64bits(old->bytes, array->label->block_size))
               : FINGERPRINT_NONE;
}

/* See missed_write(). A write that changes nothing must not leave that fingerprint, since the
 * member may still lack the write before it. */
void replaced_settle(const struct stripe *stripe, unsigned i, const struct member *member,
                     bool written, struct block_record *next)
{
    const struct array *array = stripe->array;
    const struct block_record *blocks = stripe_record(stripe, i), *old = &blocks[member->index];
    bool was_good = row_is_protected(array, blocks) && old->state == BLOCK_GOOD;

    if (!written) {
        if (was_good && next->state == BLOCK_GOOD && member->state != MEMBER_OK &&
            record_txn(array, stripe_row(stripe, i)) <= entry_of(array, member)->missed_after)
            next->fingerprint = fingerprint_of(next->sum);
    } else if (next->fingerprint == fingerprint_of(next->sum)) {
        next->fingerprint = was_good && member->serving ? old->fingerprint : FINGERPRINT_NONE;
    }
}
