#include "volume/ends.h"

#include "base/parallel.h"

/* From a filesystem's start, these hold the superblock of ext4, XFS and Btrfs. */
#define SUPERBLOCK_BYTES (128 * KIB)

/* Whether the row has any of the `length` bytes at `offset` in the member or a partition of it. */
static bool follows_a_start(const struct array *array, const struct member *member, uint64_t row,
                            uint64_t offset, uint64_t length)
{
    const struct partitions *partitions = &array->volume->guarded[member->column].partitions;
    uint64_t size = array->label->block_size;

    for (unsigned n = 0; n < MAX(partitions->count, 1U); n++) {
        uint64_t start = partitions->starts[n] + offset;

        if (row * size < start + length && start < (row + 1) * size)
            return true;
    }
    return false;
}

/* LUKS1 begins its payload at 2 MiB, and LUKS2 at 16 MiB. */
bool row_may_hold_superblock(const struct array *array, const struct member *member, uint64_t row)
{
    return follows_a_start(array, member, row, 0, SUPERBLOCK_BYTES) ||
           follows_a_start(array, member, row, 2 * MIB, SUPERBLOCK_BYTES) ||
           follows_a_start(array, member, row, 16 * MIB, SUPERBLOCK_BYTES);
}

bool row_is_at_end_of(const struct array *array, const struct member *member, uint64_t row)
{
    uint64_t start = row * array->label->block_size, size = entry_of(array, member)->size;

    return start < size && (start + array->label->block_size + TAIL_BYTES > size ||
                            follows_a_start(array, member, row, 0, HEAD_BYTES));
}

void ends_list(const struct array *array, const struct member *member, struct ranges *rows)
{
    partitions_list_ends(&array->volume->guarded[member->column].partitions, member->extent, array->label->block_size, rows);
}

void ends_survey(struct volume *volume, unsigned column)
{
    struct array *array = volume->array;
    struct guarded *guarded = &volume->guarded[column];

    lock_take(array->loop, &guarded->survey);
    if (array->members[column].readable)
        partitions_read(&guarded->partitions, array, &array->members[column]);
    lock_give(&guarded->survey);
}

static void survey_member(void *volume, unsigned column)
{
    ends_survey(volume, column);
}

int ends_survey_all(struct volume *volume)
{
    struct array *array = volume->array;

    if (!is_striped(array))
        parallel(array->loop, array->first_home, survey_member, volume);
    return array->halted ? -1 : 0;
}

void ends_note_read(struct volume *volume, unsigned column, uint64_t length)
{
    volume->guarded[column].first_reads -= MIN(volume->guarded[column].first_reads, length);
}

void ends_note_write(struct volume *volume, unsigned column, uint64_t offset, uint64_t length)
{
    if (partitions_depend_on(&volume->guarded[column].partitions, offset, length))
        ends_survey(volume, column);
}

bool row_is_at_an_end(const struct array *array, uint64_t row)
{
    FOR_EACH_DATA (array, member)
        if (row_is_at_end_of(array, member, row))
            return true;
    return false;
}
