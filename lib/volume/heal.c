#include "volume/heal.h"

#include "array/health.h"
#include "array/member.h"
#include "base/log.h"
#include "volume/ends.h"
#include "volume/guard.h"

#include <errno.h>

#define DAMAGE_EVENT_GAP (60 * SECOND)

static bool is_right(const struct block *block)
{
    return block->found && memcmp(block->found, block->cell->bytes, block->length) == 0;
}

/* A write that a data member missed while it was away explains a difference there. But a block
 * device gives no sign of having been mounted meanwhile, except at its ends. */
static bool is_explained(const struct repair *repair, const struct block *block)
{
    const struct span *span = repair->span;
    const struct member *member = block->member;

    if (!member->disk->info.is_file &&
        row_is_at_end_of(repair->array, member, span->first + block->i))
        return false;
    return missed_write(span->volume, span_page(span, block->i), span->first + block->i, member);
}

static bool may_hold_edit(const struct repair *repair, const struct block *block)
{
    const struct entry *entry = entry_of(repair->array, block->member);

    if (entry->state != ENTRY_REBUILDING || repair->span->first + block->i < entry->rebuilt_rows)
        return true;
    return !(entry->flags & (ENTRY_GUARDED | ENTRY_WIPED)) && !is_explained(repair, block);
}

static void tell_unsaved(const struct repair *repair, const struct member *member,
                         const struct error *error)
{
    struct span *span = repair->span;
    int64_t now = loop_now(repair->array->loop);

    if (span->refusal) {
        *span->refusal = (struct refusal){.member = member, .error = *error};
    } else if (now >= span->volume->next_full_warning) {
        span->volume->next_full_warning = now + DAMAGE_EVENT_GAP;
        log_line(LOG_ERR, "%s: a wrong block of %s stays, since it cannot be saved first: %s",
                 repair->array->spec.name, member->name, error->text);
    }
}

/* Zeros, and a block that cannot be read, hold nothing that could be put back. */
static void save_column(struct repair *repair, unsigned column)
{
    unsigned count = repair_read(repair, column, may_hold_edit), kept = 0;
    struct saved_extent *extents = NEW(struct saved_extent, count + 1);
    struct block *blocks = repair->blocks;
    struct error error;

    for (const struct block *block = blocks; block < blocks + count; block++)
        if (block->found && !is_right(block) && !is_all_zeros(block->found, block->length))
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

static void write_all(struct repair *repair)
{
    repair_transfer(repair, true, repair->refused);
    for (unsigned c = 0; c < repair->array->columns; c++)
        repair->hung |= repair->refused[c] == -ETIMEDOUT;
}

/* A disk's cache would answer for a sector that cannot take the write. A rebuild writes too much
 * to flush each time, and leaves that to its checkpoints. */
static void flush_repaired(struct repair *repair)
{
    struct group group = {.io = &repair->array->env->io};
    bool flushed[MAX_COLUMNS] = {0};

    for (unsigned c = 0; c < repair->array->columns; c++)
        for (unsigned i = 0; i < repair->span->count; i++) {
            struct block block = repair_block(repair, i, c);
            unsigned number = block.member->column;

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
            int *refused = &repair->refused[block->member->column];

            /* A copy on another disk mends nothing on the member. */
            block->cell->healed |= !repair->source && is_right(block);
            if (!is_right(block) && !*refused)
                *refused = block->error ?: -EBADMSG;
        }
    }
}

/* A block that could not be mended was wrong before too, so its member need not go for that: its
 * other blocks are still of use. One that is being rebuilt has none to offer. */
static void judge_member(struct repair *repair, const struct member *member)
{
    int error = repair->refused[member->column];

    if (!error || !member->serving || repair->faults.blocks[member->column])
        return;
    if (error == -EBADMSG ||
        (error == -EIO && member->state == MEMBER_OK && disk_answers(repair->array, member->disk)))
        member_flag_failing(repair->array, member, "blocks that were written to it did not stay");
    else
        repair->faults.blocks[member->column] = error;
}

/* A client does not wait for one more attempt on a member that is known to be failing, unless
 * bytes have to be saved first. */
static bool needs_healing(const struct repair *repair, const struct block *block)
{
    return block->cell->state == CELL_GOOD && block->cell->faulty && !block->cell->healed &&
           !block->cell->undecided && block->member->serving &&
           (repair->span->slot || is_data(repair->array, block->member) ||
            !member_is_failing(repair->array, block->member));
}

static int heal_chosen(struct repair *repair)
{
    struct array *array = repair->array;
    int result = guard_repair(repair);

    if (result)
        return result;
    for (unsigned c = 0; c < array->first_home && !repair->span->no_save; c++)
        save_column(repair, c);
    if (!repair->hung && !array->halted) {
        write_all(repair);
        flush_repaired(repair);
        read_back(repair);
    }
    FOR_EACH_MEMBER (array, member)
        judge_member(repair, member);
    if (faults_settle(array, &repair->faults))
        return -EIO;
    return repair->hung ? -EAGAIN : 0;
}

int span_heal(struct span *span)
{
    if (span->array->halted)
        return -EIO;

    struct repair *repair = repair_new(span);

    repair_choose(repair, needs_healing, NULL);

    int result = repair->count ? heal_chosen(repair) : 0;

    repair_free(repair);
    return result;
}

static bool is_to_be_copied(const struct repair *repair, const struct block *block)
{
    return block->member == repair->source && block->cell->state == CELL_GOOD &&
           !span_is_hollow(repair->span, block->i, block->column);
}

int span_copy(struct span *span, const struct member *member, struct disk *disk, int *error)
{
    struct repair *repair = repair_new(span);

    repair->source = member;
    repair_choose(repair, is_to_be_copied, disk);
    write_all(repair);
    read_back(repair);

    int result = repair->hung ? -EAGAIN : 0;

    if (!*error)
        *error = repair->hung ? -ETIMEDOUT : repair->refused[member->column];
    repair_free(repair);
    return result;
}

/* A job reports for itself. */
static void tell_of_damage(const struct span *span, const struct member *member)
{
    struct array *array = span->array;

    if (span->slot || loop_now(array->loop) < span->volume->next_damage_event)
        return;
    span->volume->next_damage_event = loop_now(array->loop) + DAMAGE_EVENT_GAP;
    array_event(array, EVENT_DAMAGE, member,
                "a block of %s was wrong; a repairing scrub will look for more", member->name);
}

void span_suspect(const struct span *span)
{
    for (unsigned i = 0; i < span->count; i++)
        for (unsigned c = 0; c < span->array->columns; c++) {
            const struct member *member = member_at(span->array, span->first + i, c);

            if (!span_cell(span, i, c)->faulty || member->state != MEMBER_OK ||
                span_record(span, i)[c].state != BLOCK_GOOD ||
                member_is_failing(span->array, member))
                continue;
            tell_of_damage(span, member);
            member_flag_suspect(span->array, member, span->first + i);
        }
}
