#include "tests/rig/specimen.h"

#include "format/cursor.h"
#include "layout/geometry.h"

#include <stdio.h>
#include <xxhash.h>

struct label *specimen_label(void)
{
    struct label *label = label_new(3, 2);

    memset(label->uuid, 0xa5, UUID_BYTES);
    snprintf(label->name, sizeof label->name, "archive");
    label->block_size = 65536;
    label->self = 4;
    label->log_bytes = geometry_log_bytes((uint64_t)SPECIMEN_ROWS * 65536, 65536);
    label->generation = 7;
    label->sequence = 21;
    label->recorded_rows = SPECIMEN_ROWS;
    for (unsigned c = 0; c < 5; c++) {
        struct entry *entry = &label->entries[c];

        snprintf(entry->path, sizeof entry->path, "/srv/%u", c);
        entry->size = c < 3 ? (uint64_t)SPECIMEN_ROWS * 65536 - c : 0;
        entry->flags = (c >= 3 ? ENTRY_HOLDS_RECORDS : 0) | (c == 4 ? ENTRY_HAS_META : 0);
        if (c >= 3)
            geometry_place(label, entry, SPECIMEN_ROWS);
    }
    snprintf(label->entries[4].meta, sizeof label->entries[4].meta, "/srv/meta");
    return label;
}

void specimen_blocks(struct block_record *blocks)
{
    for (unsigned c = 0; c < 5; c++)
        blocks[c] = (struct block_record){0x0101010101010101 * (c + 1), 0xfffffff - c, c + 1};
}

struct log_header specimen_log_header(void)
{
    return (struct log_header){
        .txn = 99, .pages_sum = 5, .participants = 3, .count = 3, .rows = {0, 1, 999}};
}

void specimen_patch(uint8_t *bytes, size_t length, const uint8_t *data, size_t size)
{
    for (; size >= 3; data += 3, size -= 3)
        bytes[(data[0] | (size_t)data[1] << 8) % length] = data[2];
}

void specimen_seal(uint8_t *bytes, size_t length)
{
    store_u64(bytes + 8, XXH3_64bits(bytes + 16, length - 16));
}
