#include "policy/heal.h"

#include "membership/health.h"
#include "membership/member.h"
#include "membership/quorum.h"
#include "policy/ends.h"
#include "policy/guard.h"
#include "policy/policy.h"
#include "runtime/log.h"
#include "store/saved.h"

#include <errno.h>
#include <xxhash.h>

#define DAMAGE_EVENT_GAP (60 * SECOND)

static bool is_right(const struct block *block)
{
    return block->found && block->cell->state == CELL_GOOD &&
           memcmp(block->found, block->cell->bytes, block->length) == 0;
}

static bool may_hold_edit(const struct repair *repair, const struct block *block)
{
    const struct entry *entry = entry_of(repair->array, block->member);

    return entry->state != ENTRY_REBUILDING ||
           stripe_row(repair->stripe, block->i) < entry->rebuilt_rows ||
           !(entry->flags & ENTRY_LICENCE);
}

static void tell_unsaved(const struct repair *repair, const struct member *member,
                         const struct error *error)
{
    struct stripe *stripe = repair->stripe;
    int64_t now = loop_now(repair->array->loop);

    if (stripe->refusal) {
        *stripe->refusal = (struct refusal){.member = member, .error = *error};
    } else if (now >= repair->array->policy->next_unsaved_warning) {
        repair->array->policy->next_unsaved_warning = now + DAMAGE_EVENT_GAP;
        log_line(LOG_ERR, "%s: a wrong block of %s stays, since it cannot be saved first: %s",
                 repair->array->spec.name, member->name, error->text);
    }
}

/* Whether it holds just what the writes that it missed have replaced. A block device's ends are
 * saved all the same, since nothing else shows whether it has been mounted. */
static bool holds_replaced(const struct repair *repair, const struct block *block)
{
    const struct member *member = block->member;

    return member->state == MEMBER_REBUILDING &&
           (member->disk->info.can.keep_mtime ||
            !row_is_at_end_of(repair->array, member, stripe_row(repair->stripe, block->i))) &&
           is_dropped_write(&stripe_record(repair->stripe, block->i)[block->column],
                            XXH3_64bits(block->found, block->length));
}

/* Zeros, and a block that cannot be read, hold nothing that could be put back. */
static void save_column(struct repair *repair, unsigned column)
{
    unsigned count = repair_read(repair, column, may_hold_edit), kept = 0;
    struct saved_extent *extents = NEW(struct saved_extent, count + 1);
    struct block *blocks = repair->blocks;
    struct error error;

    for (const struct block *block = blocks; block < blocks + count; block++)
        if (block->found && !is_right(block) && !is_all_zeros(block->found, block->length) &&
            !holds_replaced(repair, block))
            extents[kept++] =
                (struct saved_extent){block->offset, (uint32_t)block->length, block->found};
    if (kept && saved_keep(repair->array, blocks->member, extents, kept, &error)) {
        tell_unsaved(repair, blocks->member, &error);
        for (unsigned n = 0; n < count; n++) {
            blocks[n].cell->unsaved = true;
            *blocks[n].disk = NULL;
        }
    }
    free(extents);
}

/* A disk's cache would answer for a sector that cannot take the write. A rebuild writes too much to
 * flush each time, and leaves that to its checkpoints. */
static void flush_repaired(struct repair *repair)
{
    struct group group = {.io = &repair->array->env->io};
    bool flushed[MAX_COLUMNS] = {0};

    for (unsigned c = 0; c < repair->array->columns; c++)
        for (unsigned i = 0; i < repair->stripe->count; i++) {
            struct block block = repair_block(repair, i, c);
            unsigned number = block.member->index;

            if (!*block.disk || block.member->state != MEMBER_OK || flushed[number])
                continue;
            flushed[number] = true;
            group_flush(&group, *block.disk, &repair->faults.blocks[number]);
        }
    repair_wait(repair, &group, TRACK_WRITE);
}

static void read_back(struct repair *repair)
{
    for (unsigned c = 0; c < repair->array->columns; c++) {
        unsigned count = repair_read(repair, c, NULL);

        for (struct block *block = repair->blocks; block < repair->blocks + count; block++) {
            int *refused = &repair->refused[block->member->index];

            block->cell->healed |= is_right(block);
            if (!is_right(block) && !*refused)
                *refused = block->error ?: -EBADMSG;
        }
    }
}

/* A block that could not be repaired was wrong before too, so its member need not go for that: its
 * other blocks are still of use. One that is being rebuilt has none to offer. */
static void judge_member(struct repair *repair, const struct member *member)
{
    int error = repair->refused[member->index];

    if (!error || !member->serving || repair->faults.blocks[member->index])
        return;
    if (error == -EBADMSG ||
        (error == -EIO && member->state == MEMBER_OK && disk_answers(repair->array, member->disk)))
        member_flag_failing(repair->array, member, "blocks that were written to it did not stay");
    else
        repair->faults.blocks[member->index] = error;
}

/* A client does not wait for one more attempt on a member that is known to be failing, unless bytes
 * have to be saved first. */
static bool needs_healing(const struct repair *repair, const struct block *block)
{
    return block->cell->state == CELL_GOOD && block->cell->faulty && !block->cell->healed &&
           !block->cell->undecided && block->member->serving &&
           (repair->stripe->slot || is_bare_data(repair->array, block->member) ||
            !member_is_failing(repair->array, block->member));
}

static int heal_chosen(struct repair *repair)
{
    struct array *array = repair->array;
    int result = guard_repair(repair);

    if (result)
        return result;
    for (unsigned c = 0; c < array->first_metadev && !repair->stripe->no_save; c++)
        save_column(repair, c);
    if (!repair->hung && !array->view->suspended) {
        repair_write(repair);
        flush_repaired(repair);
        read_back(repair);
    }
    FOR_EACH_MEMBER (array, member)
        judge_member(repair, member);
    if (faults_fail_members(array, &repair->faults))
        return -EIO;
    return repair->hung ? -EAGAIN : 0;
}

int heal_blocks(struct stripe *stripe)
{
    if (stripe->array->view->suspended)
        return -EIO;

    struct repair *repair = repair_new(stripe);

    repair_choose(repair, needs_healing);

    int result = repair->count ? heal_chosen(repair) : 0;

    repair_free(repair);
    return result;
}

static bool is_abandoned(const struct repair *repair, const struct block *block)
{
    (void)repair;
    return block->cell->abandoned && block->member->serving;
}

int save_lost_blocks(struct stripe *stripe)
{
    struct repair *repair = repair_new(stripe);

    repair_choose(repair, is_abandoned);
    for (unsigned c = 0; repair->count && c < stripe->array->first_metadev; c++)
        save_column(repair, c);
    return repair_finish(repair);
}

/* A job reports for itself. */
static void tell_of_damage(const struct stripe *stripe, const struct member *member)
{
    struct array *array = stripe->array;

    if (stripe->slot || loop_now(array->loop) < array->policy->next_damage_event)
        return;
    array->policy->next_damage_event = loop_now(array->loop) + DAMAGE_EVENT_GAP;
    array_event(array, EVENT_DAMAGE, member,
                "a block of %s was wrong; a repairing scrub will look for more", member->name);
}

void suspect_members(const struct stripe *stripe)
{
    for (unsigned i = 0; i < stripe->count; i++)
        for (unsigned c = 0; c < stripe->array->columns; c++) {
            const struct member *member = member_at(stripe->array, stripe_row(stripe, i), c);

            if (!stripe_cell(stripe, i, c)->faulty || member->state != MEMBER_OK ||
                stripe_record(stripe, i)[c].state != BLOCK_GOOD ||
                member_is_failing(stripe->array, member))
                continue;
            tell_of_damage(stripe, member);
            member_flag_suspect(stripe->array, member, stripe_row(stripe, i));
        }
}
