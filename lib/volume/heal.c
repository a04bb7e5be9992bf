#include "volume/heal.h"

#include "array/health.h"
#include "array/marks.h"
#include "array/member.h"
#include "array/timing.h"
#include "base/log.h"
#include "io/run.h"

#include <errno.h>
#include <inttypes.h>
#include <xxhash.h>

#define DAMAGE_EVENT_GAP (60 * SECOND)
/* A power cut can tear a write between any two of these. */
#define SECTOR_BYTES 512
/* Partition tables, LUKS headers and superblocks lie within this much of a disk's start. */
#define MOUNT_TRACE_BYTES (32 * MIB)

/* Cells that are to be written. Each has a disk; the others have NULL. */
struct repair {
    struct span *span;
    struct array *array;
    struct disk **disks; /* as the span's cells */
    unsigned count;
    bool hung;
    struct faults faults;
    int refused[MAX_COLUMNS]; /* by member: why a block that was written did not stay */
};

/* One of them. */
struct block {
    unsigned i, column;
    struct cell *cell;
    struct disk **disk;
    const struct member *member;
    uint64_t offset, length;
    uint8_t *found; /* what its disk holds, or NULL if that cannot be read */
    int error;
};

static struct block block_at(const struct repair *repair, unsigned i, unsigned column)
{
    const struct array *array = repair->array;
    uint64_t row = repair->span->first + i;
    const struct member *member = member_at(array, row, column);

    return (struct block){.i = i,
                          .column = column,
                          .cell = span_cell(repair->span, i, column),
                          .disk = &repair->disks[(size_t)i * array->columns + column],
                          .member = member,
                          .offset = member_offset(array, member, row),
                          .length = member_bytes(array, member, row)};
}

static void choose(struct repair *repair, const struct block *block, struct disk *disk)
{
    *block->disk = disk;
    repair->count++;
}

/* Fills `blocks` with the chosen cells of a column, for which `wants` holds if it is not NULL. */
static unsigned list_column(const struct repair *repair, unsigned column, struct block *blocks,
                            bool (*wants)(const struct repair *, const struct block *))
{
    unsigned count = 0;

    for (unsigned i = 0; i < repair->span->count; i++) {
        blocks[count] = block_at(repair, i, column);
        count += *blocks[count].disk && (!wants || wants(repair, &blocks[count]));
    }
    return count;
}

static void wait_for(struct repair *repair, struct group *group, enum track track)
{
    int64_t began = loop_now(repair->array->loop);

    group_wait(group);
    array_spent(repair->array, repair->span->slot, track, began);
}

/* Reads what the disks hold, into the room for new parity, which is idle during a fetch. */
static void read_found(struct repair *repair, struct block *blocks, unsigned count)
{
    struct group group = {.io = &repair->array->env->io};
    int error = 0;
    struct run run = {.group = &group, .result = &error};

    for (struct block *block = blocks; block < blocks + count; block++)
        block->found = span_room(repair->span, repair->array->columns, block->i);
    for (struct block *block = blocks; block < blocks + count; block++) {
        if (run.disk != *block->disk)
            run_end(&run);
        run.disk = *block->disk;
        run_add(&run, block->found, block->offset, round_up(block->length, PAGE_BYTES));
    }
    run_end(&run);
    wait_for(repair, &group, TRACK_READ);
    for (struct block *block = blocks; error && block < blocks + count; block++) {
        block->error = disk_read(*block->disk, block->found, block->offset,
                                 round_up(block->length, PAGE_BYTES));
        block->found = block->error ? NULL : block->found;
        if (block->error == -ETIMEDOUT) {
            repair->faults.blocks[block->member->column] = block->error;
            repair->hung = true;
        }
    }
}

static bool is_right(const struct block *block)
{
    return block->found && memcmp(block->found, block->cell->bytes, block->length) == 0;
}

/* A row that was written while a data member was away explains a difference there. But a block
 * device gives no sign of having been mounted meanwhile, except at its ends. */
static bool is_explained(const struct repair *repair, const struct block *block)
{
    const struct span *span = repair->span;
    const struct member *member = block->member;

    if (!member->disk->info.is_file &&
        (block->offset < MOUNT_TRACE_BYTES || block->offset + MIB >= member->extent))
        return false;
    return page_batch(span->volume, span_page(span, block->i), span->first + block->i) >
           entry_of(repair->array, member)->missed_after;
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
        *span->refusal = (struct unsaved){member, *error};
    } else if (now >= span->volume->next_full_warning) {
        span->volume->next_full_warning = now + DAMAGE_EVENT_GAP;
        log_line(LOG_ERR, "%s: a wrong block of %s stays, since it cannot be saved first: %s",
                 repair->array->spec.name, member->name, error->text);
    }
}

/* Zeros, and a block that cannot be read, hold nothing that could be put back. */
static void save_column(struct repair *repair, unsigned column, struct block *blocks)
{
    unsigned count = list_column(repair, column, blocks, may_hold_edit), kept = 0;
    struct error error;

    if (!count)
        return;

    struct saved_extent *extents = NEW(struct saved_extent, count);

    read_found(repair, blocks, count);
    for (struct block *block = blocks; !repair->hung && block < blocks + count; block++)
        if (block->found && !is_right(block) &&
            memcmp(block->found, repair->array->zeros, block->length) != 0)
            extents[kept++] =
                (struct saved_extent){block->offset, (uint32_t)block->length, block->found};
    if (kept && saved_keep(repair->array, blocks->member, extents, kept, &error)) {
        tell_unsaved(repair, blocks->member, &error);
        for (unsigned n = 0; n < count; n++)
            *blocks[n].disk = NULL;
    }
    free(extents);
}

/* What lies under a block of a striped array that was never written, or was trimmed, is unknown. */
static bool is_guarded(const struct repair *repair, const struct block *block)
{
    const struct entry *entry = entry_of(repair->array, block->member);

    return entry->flags & ENTRY_GUARDED && block->member->serving &&
           block->member->state == MEMBER_REBUILDING &&
           repair->span->first + block->i >= entry->rebuilt_rows &&
           span_record(repair->span, block->i)[block->column].state != BLOCK_UNWRITTEN;
}

static bool is_zeros_or_ours(const struct repair *repair, const struct block *block)
{
    size_t size = repair->array->label->block_size;
    bool restored = block->cell->state == CELL_GOOD;

    memset(block->found + block->length, 0, size - block->length);
    if (XXH3_64bits(block->found, size) == span_record(repair->span, block->i)[block->column].sum)
        return true;
    for (size_t at = 0; at < size; at += SECTOR_BYTES)
        if (!is_all_zeros(block->found + at, SECTOR_BYTES) &&
            !(restored && memcmp(block->found + at, block->cell->bytes + at, SECTOR_BYTES) == 0))
            return false;
    return true;
}

/* Takes out a member that passed for blank, and turns out to hold something. It is failed, not
 * stale, so it waits for the operator. */
static void guard_column(struct repair *repair, unsigned column, struct block *blocks)
{
    struct array *array = repair->array;
    unsigned count = list_column(repair, column, blocks, is_guarded);

    if (count)
        read_found(repair, blocks, count);
    for (struct block *block = blocks; !repair->hung && block < blocks + count; block++) {
        int *fault = &repair->faults.blocks[block->member->column];

        if (*fault || !block->found || is_zeros_or_ours(repair, block))
            continue;
        *fault = -ENOTEMPTY;
        member_leave_behind(array, block->member, ENTRY_FAILED);
        log_line(LOG_ERR, "%s: %s (%s) holds something else at offset %" PRIu64, array->spec.name,
                 block->member->name, block->member->disk->path, block->offset);
    }
}

/* Those that it takes out, it also spares from the writes. */
static int guard(struct repair *repair, struct block *blocks)
{
    for (unsigned c = 0; c < repair->array->columns && !repair->hung; c++)
        guard_column(repair, c, blocks);
    if (faults_settle(repair->array, &repair->faults))
        return -EIO;
    for (unsigned i = 0; i < repair->span->count; i++)
        for (unsigned c = 0; c < repair->array->columns; c++) {
            struct block block = block_at(repair, i, c);

            *block.disk = block.member->serving ? *block.disk : NULL;
        }
    return repair->hung ? -EAGAIN : 0;
}

static void write_all(struct repair *repair)
{
    struct group group = {.io = &repair->array->env->io};

    for (unsigned c = 0; c < repair->array->columns; c++) {
        struct run run = {.group = &group, .writing = true};

        for (unsigned i = 0; i < repair->span->count; i++) {
            struct block block = block_at(repair, i, c);

            if (!*block.disk)
                continue;
            if (run.disk != *block.disk)
                run_end(&run);
            run.disk = *block.disk;
            run.result = &repair->refused[block.member->column];
            run_add(&run, block.cell->bytes, block.offset, block.length);
            repair->span->written_bytes += block.length;
        }
        run_end(&run);
    }
    wait_for(repair, &group, TRACK_WRITE);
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
            struct block block = block_at(repair, i, c);
            unsigned number = block.member->column;

            if (!*block.disk || block.member->state != MEMBER_OK || flushed[number])
                continue;
            flushed[number] = true;
            group_flush(&group, *block.disk, &repair->faults.blocks[number]);
        }
    wait_for(repair, &group, TRACK_WRITE);
}

static void read_back(struct repair *repair, struct block *blocks)
{
    for (unsigned c = 0; c < repair->array->columns && !repair->hung; c++) {
        unsigned count = list_column(repair, c, blocks, NULL);

        if (count)
            read_found(repair, blocks, count);
        for (struct block *block = blocks; !repair->hung && block < blocks + count; block++) {
            int *refused = &repair->refused[block->member->column];

            block->cell->healed |= block->cell->faulty && is_right(block);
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

static struct repair *repair_new(struct span *span)
{
    struct repair *repair = NEW(struct repair, 1);

    repair->span = span;
    repair->array = span->array;
    repair->disks = NEW(struct disk *, (size_t)span->count * span->array->columns);
    return repair;
}

static void repair_free(struct repair *repair)
{
    free(repair->disks);
    free(repair);
}

/* A client does not wait for one more attempt on a member that is known to be failing. */
static bool needs_healing(const struct repair *repair, const struct block *block)
{
    return block->cell->state == CELL_GOOD && block->cell->faulty && !block->cell->healed &&
           block->member->serving &&
           (repair->span->slot || !member_is_failing(repair->array, block->member));
}

static int heal_chosen(struct repair *repair)
{
    struct array *array = repair->array;
    struct block *blocks = NEW(struct block, repair->span->count + 1);

    guard(repair, blocks);
    for (unsigned c = 0; c < array->first_home && !repair->span->no_save && !repair->hung; c++)
        save_column(repair, c, blocks);
    if (!repair->hung && !array->halted) {
        write_all(repair);
        flush_repaired(repair);
        read_back(repair, blocks);
    }
    free(blocks);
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

    for (unsigned i = 0; i < span->count; i++)
        for (unsigned c = 0; c < span->array->columns; c++) {
            struct block block = block_at(repair, i, c);

            if (needs_healing(repair, &block))
                choose(repair, &block, block.member->disk);
        }

    int result = repair->count ? heal_chosen(repair) : 0;

    repair_free(repair);
    return result;
}

int span_guard(struct span *span, uint8_t *const *writes)
{
    const struct array *array = span->array;
    bool any = false;

    FOR_EACH_MEMBER (array, member)
        any |= member->state == MEMBER_REBUILDING && entry_of(array, member)->flags & ENTRY_GUARDED;
    if (!any)
        return 0;

    struct repair *repair = repair_new(span);
    struct block *blocks = NEW(struct block, span->count + 1);

    for (unsigned i = 0; i < span->count; i++)
        for (unsigned c = 0; c < array->columns; c++) {
            struct block block = block_at(repair, i, c);

            if (!writes[(size_t)i * array->columns + c] || !block.length ||
                !is_guarded(repair, &block))
                continue;
            choose(repair, &block, block.member->disk);
            block.cell->wanted |= row_is_protected(array, span_record(span, i));
        }

    /* A block that the rebuild was writing at a power cut is known only by its restored bytes. */
    int result = repair->count ? span_fetch(span) ?: guard(repair, blocks) : 0;

    free(blocks);
    repair_free(repair);
    return result;
}

int span_copy(struct span *span, const struct member *member, struct disk *disk, int *error)
{
    struct repair *repair = repair_new(span);
    struct block *blocks = NEW(struct block, span->count + 1);

    for (unsigned i = 0; i < span->count; i++)
        for (unsigned c = 0; c < span->array->columns; c++) {
            struct block block = block_at(repair, i, c);

            if (block.member == member && block.cell->state == CELL_GOOD &&
                !span_is_hollow(span, i, c))
                choose(repair, &block, disk);
        }
    write_all(repair);
    read_back(repair, blocks);

    int result = repair->hung ? -EAGAIN : 0;

    if (!*error)
        *error = repair->hung ? -ETIMEDOUT : repair->refused[member->column];
    free(blocks);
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
