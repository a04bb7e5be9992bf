#include "policy/ends.h"

#include "membership/member.h"
#include "policy/policy.h"
#include "records/records.h"

/* From a filesystem's start, these hold the superblock of ext4, XFS and Btrfs. */
#define SUPERBLOCK_BYTES (128 * KIB)
/* Of one sector. Outside its superblock, a filesystem that stores anything changes more. */
#define MOST_ROTTEN_BYTES 4

/* Whether the row has any of the `length` bytes at `offset` in the member or a partition of it. */
static bool follows_a_start(const struct array *array, const struct member *member, uint64_t row,
                            uint64_t offset, uint64_t length)
{
    const struct partitions *partitions = &guarded_of(array, member->index)->partitions;
    uint64_t size = array->label->block_size;

    for (unsigned n = 0; n < MAX(partitions->count, 1U); n++) {
        uint64_t start = partitions->starts[n] + offset;

        if (row * size < start + length && start < (row + 1) * size)
            return true;
    }
    return false;
}

static bool holds_log(const struct array *array, const struct member *member, uint64_t row)
{
    const struct partitions *partitions = &guarded_of(array, member->index)->partitions;
    uint64_t size = array->label->block_size;

    for (unsigned n = 0; n < partitions->count; n++)
        if (place_overlaps(partitions->filesystems[n].log, row * size, size))
            return true;
    return false;
}

/* LUKS1 begins its payload at 2 MiB, and LUKS2 at 16 MiB. */
bool row_may_hold_superblock(const struct array *array, const struct member *member, uint64_t row)
{
    return holds_log(array, member, row) ||
           follows_a_start(array, member, row, 0, SUPERBLOCK_BYTES) ||
           follows_a_start(array, member, row, 2 * MIB, SUPERBLOCK_BYTES) ||
           follows_a_start(array, member, row, 16 * MIB, SUPERBLOCK_BYTES);
}

bool row_is_at_end_of(const struct array *array, const struct member *member, uint64_t row)
{
    uint64_t start = row * array->label->block_size, size = entry_of(array, member)->size;

    return start < size &&
           (start + array->label->block_size + TAIL_BYTES > size ||
            follows_a_start(array, member, row, 0, HEAD_BYTES) || holds_log(array, member, row));
}

/* A mount, or a change to a partition table, can alter as little as one byte there. */
static bool is_superblock_or_table(const struct partitions *partitions, uint64_t offset)
{
    for (unsigned n = 0; n < partitions->count; n++)
        if (place_overlaps(partitions->filesystems[n].superblock, offset, 1))
            return true;
    return partitions->count > 1 && offset < SECTOR_BYTES;
}

bool differs_like_rot(const struct array *array, const struct member *member, uint64_t row,
                      const uint8_t *found, const uint8_t *right)
{
    const struct partitions *partitions = &guarded_of(array, member->index)->partitions;
    size_t length = member_bytes(array, member, row), differing = 0;

    for (size_t at = 0; at < length; at++) {
        differing = at % SECTOR_BYTES ? differing : 0;
        if (found[at] != right[at] &&
            (++differing > MOST_ROTTEN_BYTES ||
             is_superblock_or_table(partitions, row * array->label->block_size + at)))
            return false;
    }
    return true;
}

/* A write to another member's block moves the row's transaction too. It gives the absent member's
 * block the fingerprint of its own checksum, which a write to that block then replaces. */
bool missed_write(struct array *array, uint64_t row, const struct member *member)
{
    const struct block_record *own = &record_of(array, row)[member->index];

    return record_txn(array, row) > entry_of(array, member)->missed_after &&
           own->state != BLOCK_UNKNOWN &&
           !(own->state == BLOCK_GOOD && own->fingerprint == fingerprint_of(own->sum));
}

void ends_scan(struct array *array, unsigned column)
{
    struct guarded *guarded = guarded_of(array, column);

    lock_take(array->loop, &guarded->scan);
    if (array->members[column].readable)
        partitions_read(&guarded->partitions, array, &array->members[column]);
    lock_give(&guarded->scan);
}

static void scan_member(void *array, unsigned column)
{
    ends_scan(array, column);
}

int ends_scan_all(struct array *array)
{

    if (array->first_metadev)
        parallel(array->loop, array->first_metadev, scan_member, array);
    return array->view->suspended ? -1 : 0;
}

void ends_note_write(struct array *array, unsigned column, uint64_t offset, uint64_t length)
{
    if (partitions_depend_on(&guarded_of(array, column)->partitions, offset, length))
        ends_scan(array, column);
}

bool row_is_at_an_end(const struct array *array, uint64_t row)
{
    FOR_EACH_BARE_DATA (array, member)
        if (row_is_at_end_of(array, member, row))
            return true;
    return false;
}
