#include "volume/ends.h"

#include "array/health.h"
#include "array/marks.h"
#include "array/member.h"
#include "array/salvage.h"
#include "base/parallel.h"
#include "volume/journal.h"

#include <xxhash.h>

#define HEAD_BYTES (32 * MIB)
#define TAIL_BYTES MIB
#define READ_BYTES MAX_BLOCK_SIZE
#define SECTOR_BYTES 512
/* Of one sector. A filesystem that stores anything changes more than this. */
#define MOST_ROTTEN_BYTES 4
/* Of one member. Each costs a flush, and the job that keeps or undoes an edit reads all of it. */
#define MOST_MARKS 64

struct journaled_end {
    uint64_t row;
    struct block_record *record; /* the latest */
};

struct edited_block {
    uint64_t row, sum;
    unsigned column;
};

struct comparison {
    struct ends *ends;
    struct volume *volume;
    bool rotten[MAX_DATA];
};

bool row_is_at_end_of(const struct array *array, const struct member *member, uint64_t row)
{
    uint64_t start = row * array->label->block_size, size = entry_of(array, member)->size;

    return start < size &&
           (start < HEAD_BYTES || start + array->label->block_size + TAIL_BYTES > size);
}

bool row_is_at_an_end(const struct array *array, uint64_t row)
{
    FOR_EACH_DATA (array, member)
        if (row_is_at_end_of(array, member, row))
            return true;
    return false;
}

static struct block_record *journaled_record(const struct ends *ends, uint64_t row)
{
    for (size_t n = 0; n < ends->journaled_count; n++)
        if (ends->journaled[n].row == row)
            return ends->journaled[n].record;
    return NULL;
}

void ends_note(struct ends *ends, const struct array *array, uint64_t row,
               const struct block_record *record)
{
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
 * before. */
static bool was_written_whole(const struct salvage *salvage, const struct member *member)
{
    const struct array *array = salvage->array;
    unsigned witnesses = 0;

    FOR_EACH_PARITY (array, parity) {
        if (parity->serving && !salvage->in_place[parity->column])
            return false;
        witnesses += parity->serving;
    }
    return witnesses && !(entry_of(array, member)->flags & ENTRY_MENDING) &&
           salvage->record[member->column].sum != array->zero_sum;
}

static bool is_rot(const struct salvage *salvage, unsigned column, const uint8_t *found)
{
    const uint8_t *right = salvage_block(salvage, column);
    size_t differing = 0;

    for (size_t at = 0; at < salvage->array->label->block_size; at++) {
        differing = (at % SECTOR_BYTES ? differing : 0) + (found[at] != right[at]);
        if (differing > MOST_ROTTEN_BYTES)
            return false;
    }
    return salvage->known[column];
}

static bool is_edit(struct comparison *comparison, const struct member *member, uint64_t row,
                    const struct block_record *record, const uint8_t *found, uint64_t sum)
{
    struct array *array = comparison->volume->array;
    bool journaled = journaled_record(comparison->ends, row);
    struct salvage salvage;

    if (record[member->column].state == BLOCK_UNKNOWN ||
        (comparison->ends->edited[member->column] && !journaled))
        return true;
    salvage_begin(&salvage, array, row, record);
    salvage_restore(&salvage);

    bool foreign = !journaled || was_written_whole(&salvage, member);
    bool dropped = print_of(sum) == record[member->column].print;
    bool rot = foreign && (dropped || is_rot(&salvage, member->column, found));

    salvage_end(&salvage);
    comparison->rotten[member->column] |= rot;
    return foreign && !rot;
}

/* Zeros hold nothing to keep, and are what a member reads as when it has lost its contents. */
static void compare_block(struct comparison *comparison, const struct member *member, uint64_t row,
                          const uint8_t *found)
{
    struct volume *volume = comparison->volume;
    struct ends *ends = comparison->ends;
    const struct array *array = volume->array;
    uint64_t sum = XXH3_64bits(found, array->label->block_size);
    struct page *page = page_get(volume, row / records_per_page(array->label));

    if (!page)
        return;

    const struct block_record *record = journaled_record(ends, row) ?: page_row(volume, page, row);
    const struct block_record *own = &record[member->column];

    if (row_is_protected(array, record) && sum != own->sum && sum != array->zero_sum &&
        (own->state == BLOCK_GOOD || own->state == BLOCK_UNKNOWN) &&
        is_edit(comparison, member, row, record, found, sum)) {
        ends->blocks =
            must(reallocarray(ends->blocks, ends->block_count + 1, sizeof *ends->blocks));
        ends->blocks[ends->block_count++] = (struct edited_block){row, sum, member->column};
        ends->edited[member->column] = true;
    }
    page_put(volume, page);
}

/* An unreadable block is damage, which the volume deals with. It must not hide its neighbours. */
static void compare_rows(struct comparison *comparison, const struct member *member, uint64_t first,
                         uint64_t end)
{
    struct array *array = comparison->volume->array;
    size_t size = array->label->block_size;
    uint8_t *bytes = NEW(uint8_t, READ_BYTES);

    for (uint64_t count; first < end && !array->halted; first += count) {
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

static void compare_member(void *arg, unsigned column)
{
    struct comparison *comparison = arg;
    struct array *array = comparison->volume->array;
    const struct member *member = &array->members[column];
    uint64_t size = array->label->block_size, rows = divide_up(member->extent, size);
    uint64_t head = MIN(rows, HEAD_BYTES / size);

    if (member->state != MEMBER_OK || member->trust == TRUST_CLEAN)
        return;
    compare_rows(comparison, member, 0, head);
    if (head < rows)
        compare_rows(comparison, member, MAX(head, (member->extent - TAIL_BYTES) / size), rows);
    if (comparison->rotten[column] && !comparison->ends->edited[column])
        member_flag_suspect(array, member, 0);
}

int ends_compare(struct ends *ends, struct volume *volume)
{
    struct array *array = volume->array;

    if (!is_striped(array))
        parallel(array->loop, array->first_home, compare_member,
                 &(struct comparison){.ends = ends, .volume = volume});
    if (!ends->journaled_count)
        return array->halted ? -1 : 0;
    /* So that the next start knows of the replay, if that is cut short. */
    FOR_EACH_DATA (array, member)
        entry_of(array, member)->flags |= ENTRY_MENDING;
    return labels_commit(array);
}

static int mark_block(struct volume *volume, const struct edited_block *block)
{
    const struct array *array = volume->array;
    struct block_record record[MAX_COLUMNS];
    uint8_t *nothing[MAX_COLUMNS] = {0};
    struct row_update update = {.row = block->row,
                                .page =
                                    page_get(volume, block->row / records_per_page(array->label)),
                                .blocks = record,
                                .bytes = nothing};

    if (!update.page)
        return -1;
    memcpy(record, page_row(volume, update.page, block->row), array->columns * sizeof *record);
    record[block->column].state = BLOCK_UNKNOWN;
    record[block->column].print = print_of(block->sum);

    int result = journal_commit(volume, &update, 1);

    page_put(volume, update.page);
    return result ? -1 : 0;
}

int ends_mark(const struct ends *ends, struct volume *volume)
{
    unsigned marked[MAX_DATA] = {0};

    for (size_t n = 0; n < ends->block_count; n++)
        if (marked[ends->blocks[n].column]++ < MOST_MARKS && mark_block(volume, &ends->blocks[n]))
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
