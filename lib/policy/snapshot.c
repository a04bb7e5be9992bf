#include "policy/snapshot.h"

#include "membership/member.h"
#include "policy/stamps.h"
#include "policy/tally.h"
#include "records/marks.h"
#include "stripe/reconstruct.h"

uint32_t block_fingerprint(const struct stripe *stripe, unsigned column, unsigned i)
{
    const struct cell *block = stripe_cell(stripe, i, column);

    return block->presence == PRESENCE_READ ? fingerprint_of(block->sum) : FINGERPRINT_UNREADABLE;
}

bool damage_may_be_edit(const struct stripe *stripe, unsigned column, unsigned i)
{
    return stripe_record(stripe, i)[column].state == BLOCK_DAMAGED &&
           stripe_cell(stripe, i, column)->presence == PRESENCE_READ;
}

/* A rescued copy has only a filler where the disk could not be read. */
static bool is_gap_in_copy(const struct stripe *stripe, unsigned column, unsigned i)
{
    return block_awaits_reading(&stripe_record(stripe, i)[column]) &&
           !member_is_stamped_disk(stripe->array, &stripe->array->members[column]);
}

/* For a data block that differs, when its record does not know the bytes. */
static enum verdict verdict_by_trust(const struct stripe *stripe, unsigned column)
{
    switch (stripe->array->policy->evidence[column].trust) {
    case TRUST_CLEAN:
        return VERDICT_DAMAGE;
    case TRUST_CHANGED:
        return VERDICT_CHANGE;
    default:
        return VERDICT_UNKNOWN;
    }
}

enum verdict block_verdict(const struct stripe *stripe, unsigned column, unsigned i)
{
    const struct block_record *record = &stripe_record(stripe, i)[column];
    enum presence presence = stripe_cell(stripe, i, column)->presence;
    const struct evidence *evidence = &stripe->array->policy->evidence[column];
    bool data = column < stripe->array->k;

    if (presence == PRESENCE_UNREAD || stripe->array->members[column].state != MEMBER_OK ||
        (!data && record->state == BLOCK_UNPROTECTED))
        return VERDICT_UNSEEN;
    if (presence == PRESENCE_READ && stripe_cell(stripe, i, column)->sum == record->sum &&
        row_is_protected(stripe->array, stripe_record(stripe, i)))
        return VERDICT_SAME;
    if (presence == PRESENCE_UNREADABLE || !data)
        return VERDICT_DAMAGE;

    /* Past the end of a member that has shrunk, zeros are padding, not the known damage. */
    bool has_bytes =
        member_bytes(stripe->array, &stripe->array->members[column], stripe_row(stripe, i));
    bool known = has_bytes && record->fingerprint == block_fingerprint(stripe, column, i);

    switch (record->state) {
    case BLOCK_UNPROTECTED:
    case BLOCK_REWRITTEN:
        return VERDICT_CHANGE;
    case BLOCK_VOID:
        if (known || (block_awaits_reading(record) && !is_gap_in_copy(stripe, column, i)))
            return VERDICT_CHANGE;
        /* What a rebuild leaves when it cannot restore even the placeholder. */
        if (has_bytes && stripe_cell(stripe, i, column)->sum == stripe->array->zero_sum)
            return VERDICT_DAMAGE;
        break;
    case BLOCK_DAMAGED:
        if (known && !(evidence->takes_damage && damage_may_be_edit(stripe, column, i)))
            return VERDICT_DAMAGE;
        break;
    case BLOCK_LOST:
        if (known)
            return VERDICT_DAMAGE;
        break;
    case BLOCK_UNKNOWN:
        /* It differed in this way before the file's mtime moved, so that edit does not explain
         * it. */
        if (known && evidence->trust == TRUST_CHANGED && !evidence->named)
            return VERDICT_UNKNOWN;
        break;
    default:
        break;
    }
    return verdict_by_trust(stripe, column);
}

enum outlook row_outlook(const struct stripe *stripe, unsigned i)
{
    unsigned known = 0;

    for (unsigned c = 0; c < stripe->array->columns; c++)
        known += block_is_known(stripe, c, i);
    return known >= stripe->array->k ? OUTLOOK_RESTORABLE : OUTLOOK_LOST;
}

void row_count(struct stripe *stripe, unsigned i)
{
    for (unsigned c = 0; c < stripe->array->columns; c++) {
        enum verdict verdict = block_verdict(stripe, c, i);

        stripe->counts->changed[c] +=
            verdict == VERDICT_CHANGE && stripe_record(stripe, i)[c].state != BLOCK_UNPROTECTED;
        stripe->counts->damaged[c] += verdict == VERDICT_DAMAGE;
        stripe->counts->unknown[c] += verdict == VERDICT_UNKNOWN;
    }
}

static void mark_void(struct block_record *record, enum verdict verdict)
{
    if (verdict == VERDICT_CHANGE)
        record->state = BLOCK_REWRITTEN;
    else if (verdict == VERDICT_SAME)
        record->state = record->fingerprint == FINGERPRINT_UNREADABLE ? BLOCK_GOOD : BLOCK_VOID;
}

static void mark_damage(struct block_record *record, uint32_t fingerprint, enum outlook outlook)
{
    bool was_marked = record->state == BLOCK_DAMAGED || record->state == BLOCK_LOST;

    if (fingerprint != FINGERPRINT_UNREADABLE || !was_marked)
        record->fingerprint = fingerprint;
    if (outlook != OUTLOOK_UNEXAMINED || !was_marked)
        record->state = outlook == OUTLOOK_LOST ? BLOCK_LOST : BLOCK_DAMAGED;
}

void row_marks(const struct stripe *stripe, unsigned i, enum outlook outlook,
               struct block_record *blocks)
{
    const struct array *array = stripe->array;
    unsigned sound =
        row_is_protected(array, stripe_record(stripe, i)) ? BLOCK_GOOD : BLOCK_UNPROTECTED;

    memcpy(blocks, stripe_record(stripe, i), array->columns * sizeof *blocks);
    for (unsigned c = 0; c < array->columns; c++) {
        struct block_record *record = &blocks[c];
        enum verdict verdict = block_verdict(stripe, c, i);
        bool can_be_lost = c < array->k && !block_is_known(stripe, c, i);

        if (verdict == VERDICT_UNSEEN || record->state == BLOCK_UNPROTECTED)
            continue;
        if (is_gap_in_copy(stripe, c, i))
            record->fingerprint = FINGERPRINT_NONE;
        if (record->state == BLOCK_VOID || record->state == BLOCK_REWRITTEN)
            mark_void(record, verdict);
        else if (verdict == VERDICT_DAMAGE)
            mark_damage(record, block_fingerprint(stripe, c, i),
                        can_be_lost ? outlook : OUTLOOK_RESTORABLE);
        else if (verdict == VERDICT_UNKNOWN && record->state != BLOCK_LOST)
            *record =
                (struct block_record){record->sum, block_fingerprint(stripe, c, i), BLOCK_UNKNOWN};
        else if (verdict != VERDICT_UNKNOWN && record->state != BLOCK_GOOD)
            *record = (struct block_record){record->sum, FINGERPRINT_NONE, sound};
    }
}

static bool contradicts_records(const struct stripe *stripe, unsigned column)
{
    for (unsigned i = 0; i < stripe->count; i++) {
        const struct cell *cell = stripe_cell(stripe, i, column);
        const struct block_record *record = &stripe_record(stripe, i)[column];

        if (cell->presence == PRESENCE_READ && record->state != BLOCK_UNPROTECTED &&
            cell->sum != record->sum)
            return true;
    }
    return false;
}

/* A file that differs though it seemed untouched may just have been edited, so its stamp is taken
 * again before the difference counts as damage. */
int snapshot_resolve(struct stripe *stripe)
{
    struct array *array = stripe->array;
    int result = stripe->troubled ? stripe_reconstruct(stripe) : 0;

    FOR_EACH_BARE_DATA (array, member) {
        struct evidence *evidence = evidence_of(array, member);

        if (result || evidence->trust != TRUST_CLEAN || !contradicts_records(stripe, member->index))
            continue;

        enum trust trust = disk_stat(member->disk) ? TRUST_UNKNOWN : member_trust(array, member);

        if (trust != TRUST_CLEAN)
            evidence->trust = trust;
    }
    return result;
}

/* Setting the checksum of miscalculated parity right turns the block into plain damage. */
static void correct_parity_sums(struct stripe *stripe, unsigned i)
{
    for (unsigned c = stripe->array->k; c < stripe->array->columns; c++) {
        struct cell *cell = stripe_cell(stripe, i, c);

        if (!cell->miscalculated)
            continue;
        stripe_record(stripe, i)[c].sum = cell->made;
        record_touch(stripe->array, stripe_row(stripe, i));
        cell->state =
            cell->presence == PRESENCE_READ && cell->sum == cell->made ? CELL_GOOD : CELL_LACKING;
    }
}

int snapshot_record(struct stripe *stripe)
{
    struct array *array = stripe->array;

    for (unsigned i = 0; i < stripe->count; i++) {
        struct block_record blocks[MAX_COLUMNS];

        stripe_find_copies(stripe, i);
        correct_parity_sums(stripe, i);

        enum outlook outlook = row_outlook(stripe, i);

        row_count(stripe, i);
        row_marks(stripe, i, outlook, blocks);
        record_change(array, stripe_row(stripe, i), blocks);
        FOR_EACH_BARE_DATA (array, member)
            if (outlook == OUTLOOK_LOST && member_is_out(member) &&
                !block_is_known(stripe, member->index, i))
                tally_lose(array, stripe->lost, member->index, stripe_row(stripe, i));
    }
    return 0;
}
