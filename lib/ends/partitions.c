#include "ends/partitions.h"

#include <endian.h>

#define MBR_ENTRIES_AT 446
#define MBR_ENTRY_BYTES 16
#define MBR_ENTRIES 4
#define TYPE_GPT 0xee
#define GPT_ENTRY_BYTES 128
#define GPT_ENTRIES 128
#define GPT_BYTES (2 * PAGE_BYTES + GPT_ENTRIES * GPT_ENTRY_BYTES)

struct partition_scan {
    struct partitions *found;
    struct array *array;
    const struct member *member;
    uint64_t size;
    uint64_t sector;         /* the unit in which the table is taken to count */
    unsigned known, unknown; /* partitions, by whether they hold a filesystem that is known */
};

/* False if they cannot be read. */
static bool read_bytes(const struct partition_scan *scan, uint64_t offset, size_t length,
                       uint8_t *bytes)
{
    return member_read_bytes(scan->array, scan->member, offset, length, bytes);
}

/* False if it is not added: it is known, lies outside the member, or is one too many. */
static bool add_start(const struct partition_scan *scan, uint64_t sector)
{
    struct partitions *found = scan->found;

    if (sector >= scan->size / scan->sector || found->count == MAX_STARTS)
        return false;
    for (unsigned n = 0; n < found->count; n++)
        if (found->starts[n] == sector * scan->sector)
            return false;
    found->starts[found->count++] = sector * scan->sector;
    return true;
}

static void add_partition(struct partition_scan *scan, uint64_t sector)
{
    if (!add_start(scan, sector))
        return;

    struct filesystem *filesystem = &scan->found->filesystems[scan->found->count - 1];

    *filesystem = filesystem_find(scan->array, scan->member, sector * scan->sector);
    scan->known += filesystem->superblock.length > 0;
    scan->unknown += filesystem->superblock.length == 0;
}

static uint64_t number_at(const uint8_t *bytes, size_t length)
{
    uint64_t little = 0;

    memcpy(&little, bytes, length);
    return le64toh(little);
}

/* Partitioning programs put 128 entries of 128 bytes near the start, in sectors of either size. */
static void read_gpt(struct partition_scan *scan)
{
    uint8_t *bytes = NEW(uint8_t, GPT_ENTRIES * GPT_ENTRY_BYTES);

    scan->found->gpt = true;
    if (read_bytes(scan, scan->sector, SECTOR_BYTES, bytes) && !memcmp(bytes, "EFI PART", 8) &&
        read_bytes(scan, number_at(bytes + 72, 8) * scan->sector, GPT_ENTRIES * GPT_ENTRY_BYTES,
                   bytes))
        for (size_t n = 0; n < GPT_ENTRIES; n++)
            add_partition(scan, number_at(bytes + n * GPT_ENTRY_BYTES + 32, 8));
    free(bytes);
}

static bool is_extended(uint8_t type)
{
    return type == 0x05 || type == 0x0f || type == 0x85;
}

/* An extended partition is a chain of tables. Each gives its partition from its own place, and the
 * next table from the place of the first. */
static void read_chain(struct partition_scan *scan, const uint8_t *mbr)
{
    uint8_t table[SECTOR_BYTES];
    uint64_t at = 0, first = 0;

    memcpy(table, mbr, sizeof table);
    while (table[SECTOR_BYTES - 2] == 0x55 && table[SECTOR_BYTES - 1] == 0xaa) {
        uint64_t next = 0;

        for (size_t n = 0; n < MBR_ENTRIES; n++) {
            const uint8_t *entry = table + MBR_ENTRIES_AT + n * MBR_ENTRY_BYTES;
            uint64_t start = number_at(entry + 8, 4);

            if (entry[4] == TYPE_GPT)
                read_gpt(scan);
            else if (is_extended(entry[4]))
                next = first + start;
            else if (entry[4])
                add_partition(scan, at + start);
        }
        if (!add_start(scan, next) || !read_bytes(scan, next * scan->sector, sizeof table, table))
            return;
        at = next;
        first = first ?: next;
    }
}

/* A table counts in the sectors of whatever it was made through, and an MBR does not say which. */
void partitions_read(struct partitions *partitions, struct array *array,
                     const struct member *member)
{
    struct partitions *found = NEW(struct partitions, 1);
    uint8_t mbr[SECTOR_BYTES];

    found->count = 1;
    if (member_read_bytes(array, member, 0, sizeof mbr, mbr)) {
        found->filesystems[0] = filesystem_find(array, member, 0);
        for (uint64_t sector = SECTOR_BYTES; sector <= PAGE_BYTES; sector *= 8) {
            struct partition_scan scan = {.found = found,
                                          .array = array,
                                          .member = member,
                                          .size = entry_of(array, member)->size,
                                          .sector = sector};

            read_chain(&scan, mbr);
            found->shows_mounts |= scan.known && !scan.unknown;
        }
        found->shows_mounts |= found->count == 1 && found->filesystems[0].superblock.length;
    }
    *partitions = *found;
    free(found);
}

bool partitions_depend_on(const struct partitions *partitions, uint64_t offset, uint64_t length)
{
    for (unsigned n = 0; n < partitions->count; n++)
        if (offset < partitions->starts[n] + SECTOR_BYTES &&
            partitions->starts[n] < offset + length)
            return true;
    return partitions->gpt && offset < GPT_BYTES;
}

void partitions_list_ends(const struct partitions *partitions, uint64_t extent, uint64_t block_size,
                          struct ranges *rows)
{
    uint64_t end = divide_up(extent, block_size);

    for (unsigned n = 0; n < partitions->count; n++)
        if (partitions->starts[n] < extent)
            ranges_add(rows, partitions->starts[n] / block_size,
                       MIN(divide_up(partitions->starts[n] + HEAD_BYTES, block_size), end));
    if (end)
        ranges_add(rows, (extent - MIN(extent, TAIL_BYTES)) / block_size, end);
}

void partitions_list_traces(const struct partitions *partitions, struct array *array,
                            const struct member *member, struct ranges *rows)
{
    partitions_list_ends(partitions, member->extent, array->label->block_size, rows);
    for (unsigned n = 0; n < partitions->count; n++)
        filesystem_list_log_head(&partitions->filesystems[n], array, member, rows);
}
