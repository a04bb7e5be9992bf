/* Compares the ends of data members with their records, and tells an edit from damage. */
#include "journal/log.h"
#include "journal/salvage.h"
#include "membership/health.h"
#include "membership/member.h"
#include "membership/quorum.h"
#include "membership/transitions.h"
#include "policy/ends.h"
#include "policy/foreign.h"
#include "records/marks.h"
#include "records/records.h"

#include <errno.h>
#include <xxhash.h>

#define READ_BYTES MAX_BLOCK_SIZE
/* Of one member. Each costs a flush, and the job that keeps or undoes an edit reads all of it. */
#define MOST_MARKS 64

struct journaled_end {
    uint64_t row;
    struct block_record *record; /* the latest */
};

enum finding {
    FOUND_OURS, /* perhaps a torn write, which the replay repairs */
    FOUND_DAMAGE,
    FOUND_EDIT,
    FOUND_DOUBT, /* damage or an edit */
};

struct comparison {
    struct ends *ends;
    struct array *array;
    bool rotten[MAX_DATA];
    bool matched[MAX_DATA]; /* by a block that is not zeros */
    unsigned doubts[MAX_DATA];
};

static struct block_record *journaled_record(const struct ends *ends, uint64_t row)
{
    for (size_t n = 0; n < ends->journaled_count; n++)
        if (ends->journaled[n].row == row)
            return ends->journaled[n].record;
    return NULL;
}

void ends_note(void *arg, uint64_t row, const struct block_record *record)
{
    struct ends *ends = arg;
    const struct array *array = ends->array;

    if (!row_is_at_an_end(array, row))
        return;

    struct block_record *latest = journaled_record(ends, row);

    if (!latest) {
        latest = NEW(struct block_record, array->columns);
        ends->journaled =
            must(reallocarray(ends->journaled, ends->journaled_count + 1, sizeof *ends->journaled));
        ends->journaled[ends->journaled_count++] = (struct journaled_end){row, latest};
    }
    memcpy(latest, record, array->columns * sizeof *record);
}

/* Into the heap, with zeros past the member's end. False if they cannot be read. */
static bool read_rows(struct array *array, const struct member *member, uint64_t first,
                      uint64_t count, uint8_t *bytes)
{
    uint64_t offset = member_offset(array, member, first), room = count * array->label->block_size;
    uint64_t length = MIN(room, member->extent - offset);
    uint8_t *loan = arena_take_surely(array->env->metadata, room);
    bool read = !disk_read(member->disk, loan, offset, round_up(length, PAGE_BYTES));

    if (read) {
        memcpy(bytes, loan, length);
        memset(bytes + length, 0, room - length);
    }
    arena_give(array->env->metadata, loan, room);
    return read;
}

/* At the ends, a write flushes a row's data before it begins on the parity. So once the parity is
 * in place, no data block can be torn. A replay keeps no such order, and zeros may have been there
 * before. Nor are the ends of a half-built member all known. */
static bool was_written_whole(const struct salvage *salvage, const struct member *member)
{
    const struct array *array = salvage->array;
    unsigned witnesses = 0;

    FOR_EACH_PARITY (array, parity) {
        if (parity->serving && !salvage->in_place[parity->index])
            return false;
        witnesses += parity->serving;
    }
    return witnesses && member->state == MEMBER_OK &&
           !(entry_of(array, member)->flags & ENTRY_REPAIRING) &&
           salvage->record[member->index].sum != array->zero_sum;
}

bool is_dropped_write(const struct block_record *record, uint64_t sum)
{
    return record->state == BLOCK_GOOD && fingerprint_of(sum) == record->fingerprint;
}

/* With every member there, blocks that keep each other from being restored were changed
 * together. */
static bool lacks_a_member(const struct array *array, const struct block_record *record)
{
    for (unsigned c = 0; c < array->first_metadev; c++)
        if (record[c].state == BLOCK_LOST)
            return true;
    return members_out(array);
}

static enum finding judge(const struct comparison *comparison, const struct member *member,
                          uint64_t row, const struct block_record *record, const uint8_t *found,
                          uint64_t sum)
{
    struct array *array = comparison->array;
    bool journaled = journaled_record(comparison->ends, row);
    unsigned c = member->index;
    enum finding finding = FOUND_EDIT;
    struct salvage salvage;

    if (record[c].state == BLOCK_UNKNOWN || (comparison->ends->edited[c] && !journaled))
        return FOUND_EDIT;
    salvage_begin(&salvage, array, row, record);
    salvage_restore(&salvage);
    if (journaled && !was_written_whole(&salvage, member))
        finding = FOUND_OURS;
    else if (is_dropped_write(&record[c], sum) ||
             (salvage.known[c] &&
              differs_like_rot(array, member, row, found, salvage_block(&salvage, c))))
        finding = FOUND_DAMAGE;
    else if ((!salvage.known[c] && lacks_a_member(array, record)) ||
             (member->serving && !journaled && guarded_of(array, c)->partitions.shows_mounts))
        finding = FOUND_DOUBT;
    salvage_end(&salvage);
    return finding;
}

/* A mount changes a superblock or a log, and seldom only one block. A running volume leaves a block
 * that is in doubt as it is, so one that lies elsewhere and alone need not keep it down. */
static void take_finding(struct comparison *comparison, const struct edited_block *block,
                         enum finding finding, bool lost)
{
    struct array *array = comparison->array;
    struct ends *ends = comparison->ends;
    unsigned c = block->column;
    struct guarded *guarded = guarded_of(array, c);

    if (finding == FOUND_DOUBT && !lost &&
        (comparison->doubts[c]++ || row_may_hold_superblock(array, &array->members[c], block->row)))
        finding = FOUND_EDIT;
    comparison->rotten[c] |= finding == FOUND_DAMAGE || (finding == FOUND_DOUBT && !lost);
    guarded->doubted |=
        array->members[c].serving && (finding == FOUND_DOUBT || finding == FOUND_EDIT);
    ends->edited[c] |= finding == FOUND_EDIT;
    if (finding != FOUND_EDIT || array->members[c].state != MEMBER_OK)
        return;
    ends->blocks = must(reallocarray(ends->blocks, ends->block_count + 1, sizeof *ends->blocks));
    ends->blocks[ends->block_count++] = *block;
}

/* A member that is not whole has the blocks that its rebuild has passed. If it only catches up, it
 * also has those that nobody wrote while it was out. */
static bool should_have(const struct comparison *comparison, const struct member *member,
                        uint64_t row)
{
    const struct entry *entry = &comparison->ends->before->entries[member->index];

    if (!member->serving)
        return !missed_write(comparison->array, row, member);
    return member->state == MEMBER_OK || row < entry->rebuilt_rows ||
           (entry->missed_after && !(entry->flags & (ENTRY_REPLACED | ENTRY_LICENCE)) &&
            !missed_write(comparison->array, row, member));
}

/* Zeros hold nothing to keep, and are what a member reads as when it has lost its contents. Nor
 * does a block that holds what it did before some write in the journal. */
static void compare_block(struct comparison *comparison, const struct member *member, uint64_t row,
                          const uint8_t *found)
{
    struct array *array = comparison->array;
    struct edited_block block = {row, XXH3_64bits(found, array->label->block_size), member->index};
    struct record_hold hold = {0};

    if (records_hold(&hold, array, row, row + 1)) {
        records_release(&hold);
        return;
    }

    const struct block_record *stored = record_of(array, row);
    const struct block_record *record = journaled_record(comparison->ends, row) ?: stored;
    const struct block_record *own = &record[block.column];
    bool lost = own->state == BLOCK_LOST && own->fingerprint == fingerprint_of(block.sum);

    if (row_is_protected(array, record) && block.sum != array->zero_sum &&
        should_have(comparison, member, row) &&
        !block_is_left_out(array, record, row, block.column)) {
        if (block.sum == own->sum || block.sum == stored[block.column].sum ||
            edits_has_version(comparison->ends->versions, row, block.column, block.sum))
            comparison->matched[block.column] = true;
        else if (own->state == BLOCK_GOOD || own->state == BLOCK_UNKNOWN || lost)
            take_finding(comparison, &block,
                         judge(comparison, member, row, record, found, block.sum), lost);
    }
    records_release(&hold);
}

/* An unreadable block is damage, which the volume deals with. It must not hide its neighbours. */
static void compare_rows(struct comparison *comparison, const struct member *member, uint64_t first,
                         uint64_t end)
{
    struct array *array = comparison->array;
    size_t size = array->label->block_size;
    uint8_t *bytes = NEW(uint8_t, READ_BYTES);

    for (uint64_t count; first < end && !array->view->suspended; first += count) {
        count = MIN(end - first, READ_BYTES / size);

        bool read = read_rows(array, member, first, count, bytes);

        if (!read && !disk_answers(array, member->disk))
            break;
        for (uint64_t i = 0; i < count; i++)
            if (read || read_rows(array, member, first + i, 1, bytes + i * size))
                compare_block(comparison, member, first + i, bytes + i * size);
    }
    free(bytes);
}

static void compare_ends(struct comparison *comparison, const struct member *member)
{
    struct array *array = comparison->array;
    struct ranges rows = {0};

    partitions_list_traces(&guarded_of(array, member->index)->partitions, comparison->array, member,
                           &rows);
    for (unsigned n = 0; n < rows.count; n++)
        compare_rows(comparison, member, rows.items[n].start, rows.items[n].end);
    ranges_clear(&rows);
}

static void compare_member(void *arg, unsigned column)
{
    struct comparison *comparison = arg;
    struct array *array = comparison->array;
    const struct member *member = &array->members[column];
    struct guarded *guarded = guarded_of(array, column);

    if (!member->serving ||
        (member->state == MEMBER_OK && evidence_of(array, member)->trust == TRUST_CLEAN))
        return;
    guarded->verified = foreign_count(array, member);
    compare_ends(comparison, member);
    guarded->unverified = !guarded->partitions.shows_mounts;
    if (comparison->matched[column])
        member_note_recognised(array, member);

    bool mounted = evidence_of(array, member)->seen_mounted;

    /* A rebuild from scratch is what the operator runs to be rid of an edit, so it goes on. */
    if (member->state == MEMBER_OK)
        comparison->ends->edited[column] |= member->rewritten || mounted;
    else if (entry_of(array, member)->missed_after)
        comparison->ends->edited[column] |= mounted;
    if ((comparison->rotten[column] || mounted) && !comparison->ends->edited[column])
        member_flag_suspect(array, member, 0);
}

bool ends_show_edit(struct array *array, const struct member *member)
{
    struct guarded *guarded = guarded_of(array, member->index);
    struct ends ends = {.array = array, .before = array->label};

    ends_scan(array, member->index);
    guarded->unverified = !guarded->partitions.shows_mounts;
    compare_ends(&(struct comparison){.ends = &ends, .array = array}, member);
    ends_free(&ends);
    guarded->catching_up = !ends.edited[member->index] && !evidence_of(array, member)->seen_mounted;
    return !guarded->catching_up;
}

/* A half-built member cannot be kept as it is, so the volume goes on without it. */
static int leave_out_half_built(struct ends *ends, struct array *array)
{
    struct faults faults = {0};

    FOR_EACH_BARE_DATA (array, member)
        if (member->state == MEMBER_REBUILDING && ends->edited[member->index]) {
            ends->edited[member->index] = false;
            faults.blocks[member->index] = -ENOTEMPTY;
            member_change(array, member, ON_FOREIGN_BYTES);
        }
    return faults_fail_members(array, &faults);
}

int ends_compare(struct ends *ends, struct array *array)
{
    if (array->first_metadev)
        parallel(array->loop, array->first_metadev, compare_member,
                 &(struct comparison){.ends = ends, .array = array});
    if (leave_out_half_built(ends, array))
        return -1;
    if (!ends->journaled_count)
        return 0;
    /* So that the next start knows of the replay, if that is cut short. */
    FOR_EACH_BARE_DATA (array, member)
        member_change(array, member, ON_REPAIR_START);
    return labels_commit(array);
}

static int mark_block(struct array *array, const struct edited_block *block)
{
    struct block_record record[MAX_COLUMNS];
    uint8_t *nothing[MAX_COLUMNS] = {0};
    struct row_update update = {.row = block->row, .blocks = record, .bytes = nothing};
    struct record_hold hold = {0};
    int result = records_hold(&hold, array, block->row, block->row + 1);

    if (!result) {
        memcpy(record, record_of(array, block->row), array->columns * sizeof *record);
        record[block->column].state = BLOCK_UNKNOWN;
        record[block->column].fingerprint = fingerprint_of(block->sum);
        result = log_commit(array, &update, 1);
    }
    records_release(&hold);
    return result ? -1 : 0;
}

int ends_mark(const struct ends *ends, struct array *array)
{
    unsigned marked[MAX_DATA] = {0};

    for (size_t n = 0; n < ends->block_count; n++)
        if (marked[ends->blocks[n].column]++ < MOST_MARKS && mark_block(array, &ends->blocks[n]))
            return -1;
    return 0;
}

void ends_free(struct ends *ends)
{
    for (size_t n = 0; n < ends->journaled_count; n++)
        free(ends->journaled[n].record);
    free(ends->journaled);
    free(ends->blocks);
}
