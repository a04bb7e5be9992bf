#include "policy/guard.h"

#include "membership/label_notes.h"
#include "membership/quorum.h"
#include "membership/transitions.h"
#include "policy/online.h"
#include "policy/policy.h"

#include <errno.h>
#include <xxhash.h>

#define EVENT_GAP (60 * SECOND)

static const struct block_record *block_record_of(const struct repair *repair,
                                                  const struct block *block)
{
    return &stripe_record(repair->stripe, block->i)[block->column];
}

static const uint8_t *write_of(const struct repair *repair, const struct block *block)
{
    return repair->writes[(size_t)block->i * repair->array->columns + block->column];
}

static bool awaits_rebuild(const struct repair *repair, const struct block *block)
{
    const struct entry *entry = entry_of(repair->array, block->member);

    return entry->flags & ENTRY_GUARDED && block->member->serving &&
           block->member->state == MEMBER_REBUILDING &&
           stripe_row(repair->stripe, block->i) >= entry->rebuilt_rows &&
           block_record_of(repair, block)->state != BLOCK_UNWRITTEN;
}

static bool is_written_before_rebuild(const struct repair *repair, const struct block *block)
{
    return write_of(repair, block) && awaits_rebuild(repair, block);
}

static bool was_never_written(const struct repair *repair, const struct block *block)
{
    const struct array *array = repair->array;
    const struct block_record *record = block_record_of(repair, block);

    if (!block->member->serving || !(entry_of(array, block->member)->flags & ENTRY_SAMPLED))
        return false;
    if (array->layout->thin)
        return record->state == BLOCK_UNWRITTEN &&
               record->fingerprint == FINGERPRINT_NEVER_WRITTEN &&
               !row_is_in_gap(array->label, stripe_row(repair->stripe, block->i));
    return stripe_row(repair->stripe, block->i) >= array->label->recorded_rows &&
           !row_is_protected(array, stripe_record(repair->stripe, block->i));
}

static bool is_first_write(const struct repair *repair, const struct block *block)
{
    return write_of(repair, block) && was_never_written(repair, block);
}

/* `ours`, which may be NULL, is what an earlier write that was torn would have left in part. A
 * power cut can tear a write between any two sectors. */
static bool is_zeros_or_ours(const struct repair *repair, const struct block *block,
                             const uint8_t *ours)
{
    size_t size = repair->array->label->block_size;

    memset(block->found + block->length, 0, size - block->length);
    for (size_t at = 0; at < size; at += SECTOR_BYTES)
        if (!is_all_zeros(block->found + at, SECTOR_BYTES) &&
            !(ours && memcmp(block->found + at, ours + at, SECTOR_BYTES) == 0))
            return XXH3_64bits(block->found, size) == block_record_of(repair, block)->sum;
    return true;
}

/* It is failed and not stale, so it is not taken back unasked. That is done with no wait between,
 * or two writes could each take out the last member that can be spared. */
static int refuse(struct repair *repair, const struct block *block)
{
    struct array *array = repair->array;
    const struct member *member = block->member;
    int *fault = &repair->faults.blocks[member->index];

    *fault = -ENOTEMPTY;
    if (faults_are_bearable(array, &repair->faults)) {
        member_change(array, member, ON_FOREIGN_BYTES);
        return faults_fail_members(array, &repair->faults) ? -EIO : 0;
    }
    *fault = 0;
    if (repair->stripe->refusal)
        *repair->stripe->refusal = (struct refusal){.member = member, .occupied = true};
    if (loop_now(array->loop) >= array->policy->next_refusal_event) {
        array->policy->next_refusal_event = loop_now(array->loop) + EVENT_GAP;
        array_event_with(array, EVENT_DEGRADED, member, advise(array, ADVISE_OCCUPIED, member),
                         "a write was refused: ");
    }
    return -EIO;
}

static int check_column(struct repair *repair, unsigned column, block_test *test)
{
    unsigned count = repair_read(repair, column, test);
    int result = 0;

    for (const struct block *block = repair->blocks; block < repair->blocks + count; block++) {
        const uint8_t *ours = repair->in_own_room               ? write_of(repair, block)
                              : block->cell->state == CELL_GOOD ? block->cell->bytes
                                                                : NULL;

        if (!result && block->found && block->member->serving &&
            !is_zeros_or_ours(repair, block, ours))
            result = refuse(repair, block);
    }
    return result;
}

static int check_all(struct repair *repair, block_test *test)
{
    int result = 0;

    loop_exclusive(repair->array->loop);
    for (unsigned c = 0; c < repair->array->columns && !result; c++)
        result = check_column(repair, c, test);
    if (faults_fail_members(repair->array, &repair->faults))
        return -EIO;
    return repair->hung ? -EAGAIN : result;
}

int guard_repair(struct repair *repair)
{
    int result = check_all(repair, awaits_rebuild);

    for (unsigned i = 0; i < repair->stripe->count; i++)
        for (unsigned c = 0; c < repair->array->columns; c++) {
            struct block block = repair_block(repair, i, c);

            *block.disk = block.member->serving ? *block.disk : NULL;
        }
    return result;
}

/* NULL if no member in service has the flag. */
static struct repair *choose_writes(struct stripe *stripe, uint8_t *const *writes,
                                    enum entry_flag flag, block_test *test)
{
    bool any = false;

    FOR_EACH_MEMBER (stripe->array, member)
        any |= member->serving && entry_of(stripe->array, member)->flags & flag;
    if (!any)
        return NULL;

    struct repair *repair = repair_new(stripe);

    repair->writes = writes;
    repair_choose(repair, test);
    return repair;
}

/* A block that the rebuild was writing at a power cut is known only by its restored bytes. */
int guard_rebuilding(struct stripe *stripe, uint8_t *const *writes)
{
    struct repair *repair = choose_writes(stripe, writes, ENTRY_GUARDED, is_written_before_rebuild);

    if (!repair)
        return 0;
    for (unsigned i = 0; i < stripe->count; i++)
        for (unsigned c = 0; c < stripe->array->columns; c++)
            stripe_cell(stripe, i, c)->wanted |=
                *repair_block(repair, i, c).disk &&
                row_is_protected(stripe->array, stripe_record(stripe, i));

    int result = repair->count ? online_fetch(stripe) ?: check_all(repair, awaits_rebuild) : 0;

    repair_free(repair);
    return result;
}

/* The usual case, with all the members read at once. */
static bool all_read_as_zeros(struct repair *repair)
{
    int errors[MAX_COLUMNS] = {0};

    repair_read_all(repair, errors);
    for (unsigned i = 0; i < repair->stripe->count; i++)
        for (unsigned c = 0; c < repair->array->columns; c++) {
            struct block block = repair_block(repair, i, c);

            if (*block.disk && (errors[block.member->index] ||
                                !is_all_zeros(stripe_room(repair->stripe, c, i), block.length)))
                return false;
        }
    return true;
}

int guard_first_writes(struct stripe *stripe, uint8_t *const *writes)
{
    struct repair *repair = choose_writes(stripe, writes, ENTRY_SAMPLED, is_first_write);

    if (!repair)
        return 0;
    repair->in_own_room = true;

    int result = repair->count && !all_read_as_zeros(repair) ? check_all(repair, NULL) : 0;

    repair_free(repair);
    return result;
}

static const struct member *find_occupied(struct repair *repair)
{
    for (unsigned c = 0; c < repair->array->columns; c++) {
        unsigned count = repair_read(repair, c, NULL);

        for (const struct block *block = repair->blocks; block < repair->blocks + count; block++)
            if (block->found && !is_zeros_or_ours(repair, block, NULL))
                return block->member;
    }
    return NULL;
}

int guard_unwritten(struct stripe *stripe, const struct member **occupied)
{
    struct repair *repair = repair_new(stripe);

    repair->in_own_room = true;
    repair_choose(repair, was_never_written);
    *occupied = repair->count && !all_read_as_zeros(repair) ? find_occupied(repair) : NULL;

    int result = faults_fail_members(stripe->array, &repair->faults) ? -EIO
                 : repair->hung                                      ? -EAGAIN
                                                                     : 0;

    repair_free(repair);
    return result;
}

void guard_give_up(struct array *array)
{
    loop_exclusive(array->loop);
    FOR_EACH_MEMBER (array, member)
        if (array->layout->thin)
            member_change(array, member, ON_GUARD_LIFTED);
    label_note_urgent(array);
}
