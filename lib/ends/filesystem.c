#include "ends/filesystem.h"

#define EXT_SUPERBLOCK KIB
#define EXT_MAGIC (EXT_SUPERBLOCK + 56)
#define BTRFS_SUPERBLOCK (64 * KIB)
#define BTRFS_MAGIC (BTRFS_SUPERBLOCK + 64)
#define XFS_RECORD_MAGIC 0xfeedbabe
/* On each side of the head. XFS has at most eight records of 256 KiB in flight, in any order. */
#define LOG_HEAD_BYTES (2 * MIB)

bool member_read_bytes(struct array *array, const struct member *member, uint64_t offset,
                       size_t length, uint8_t *bytes)
{
    uint64_t size = entry_of(array, member)->size;
    size_t room = round_up(offset % PAGE_BYTES + length, PAGE_BYTES);

    if (offset >= size || length > size - offset)
        return false;

    uint8_t *loan = arena_take_surely(array->env->metadata, room);
    bool read = !disk_read(member->disk, loan, round_down(offset, PAGE_BYTES), room);

    if (read)
        memcpy(bytes, loan + offset % PAGE_BYTES, length);
    arena_give(array->env->metadata, loan, room);
    return read;
}

static uint64_t big_endian(const uint8_t *bytes, size_t length)
{
    uint64_t number = 0;

    for (size_t n = 0; n < length; n++)
        number = number << 8 | bytes[n];
    return number;
}

/* The log's first block is given as an allocation group in the high bits, and a block of that group
 * in the low ones. It is 0 if the log is on another device, and then no mount need show here. */
static struct filesystem describe_xfs(const uint8_t *superblock, uint64_t start, uint64_t size)
{
    uint64_t block = big_endian(superblock + 4, 4), first = big_endian(superblock + 48, 8);
    uint64_t group_blocks = big_endian(superblock + 84, 4);
    unsigned bits = superblock[124] % 64;
    struct place_on_disk log = {start + ((first >> bits) * group_blocks + first % (1ULL << bits)) *
                                            block,
                                big_endian(superblock + 96, 4) * block};

    if (!first || block % SECTOR_BYTES || !log.length || log.offset >= size ||
        log.length > size - log.offset)
        return (struct filesystem){0};
    return (struct filesystem){{start, SECTOR_BYTES}, log};
}

struct filesystem filesystem_find(struct array *array, const struct member *member, uint64_t start)
{
    uint8_t bytes[EXT_SUPERBLOCK + SECTOR_BYTES];

    if (!member_read_bytes(array, member, start, sizeof bytes, bytes))
        return (struct filesystem){0};
    if (!memcmp(bytes, "XFSB", 4))
        return describe_xfs(bytes, start, entry_of(array, member)->size);
    if (!memcmp(bytes + EXT_MAGIC, "\x53\xef", 2))
        return (struct filesystem){.superblock = {start + EXT_SUPERBLOCK, KIB}};
    if (member_read_bytes(array, member, start + BTRFS_MAGIC, 8, bytes) &&
        !memcmp(bytes, "_BHRfS_M", 8))
        return (struct filesystem){.superblock = {start + BTRFS_SUPERBLOCK, 4 * KIB}};
    return (struct filesystem){0};
}

/* Each sector of the log begins with the number of the lap in which it was written. In the first
 * sector of a record, that number follows a magic one. */
static uint64_t lap_at(struct array *array, const struct member *member, uint64_t offset)
{
    uint8_t bytes[8] = {0};

    member_read_bytes(array, member, offset, sizeof bytes, bytes);
    return big_endian(bytes + (big_endian(bytes, 4) == XFS_RECORD_MAGIC ? 4 : 0), 4);
}

/* The head, where the next record would go, is the first sector that the present lap has not
 * reached. Returns its offset in the log. */
static uint64_t find_head(struct array *array, const struct member *member,
                          struct place_on_disk log)
{
    uint64_t lap = lap_at(array, member, log.offset), reached = 0, head = log.length;

    while (head - reached > SECTOR_BYTES && !member->disk->dead) {
        uint64_t middle = round_down((reached + head) / 2, SECTOR_BYTES);

        if (lap_at(array, member, log.offset + middle) == lap)
            reached = middle;
        else
            head = middle;
    }
    return head;
}

void filesystem_list_log_head(const struct filesystem *filesystem, struct array *array,
                              const struct member *member, struct ranges *rows)
{
    struct place_on_disk log = filesystem->log;
    uint64_t block = array->label->block_size, left = MIN(2 * LOG_HEAD_BYTES, log.length);

    if (!log.length)
        return;

    /* The log is a ring. */
    uint64_t at = (find_head(array, member, log) + log.length - left / 2) % log.length;

    for (uint64_t length; left; left -= length, at = 0) {
        length = MIN(left, log.length - at);
        if (log.offset + at + length <= member->extent)
            ranges_add(rows, (log.offset + at) / block, divide_up(log.offset + at + length, block));
    }
}
