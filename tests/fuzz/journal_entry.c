/* A journal head that is accepted names only rows that exist, with records that decode. */
#include "journal/journal_entry.h"
#include "format/cursor.h"
#include "runtime/util.h"
#include "tests/rig/specimen.h"

#include <assert.h>
#include <xxhash.h>

#define ITEMS 3

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* As docs/format.md gives it. */
static void seal_again(const struct label *label, uint8_t *bytes, uint32_t count)
{
    size_t end = 64 + count * (8 + 1 + record_bytes(label));

    store_u64(bytes + 8, XXH3_64bits_withSeed(bytes + 16, end - 16, label->mount_id));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct label *label = specimen_label();
    struct journal_head head = {.txn = 98, .count = ITEMS, .participants = {0x18}};
    struct block_record blocks[MAX_COLUMNS];
    struct journal_item item;
    uint8_t page[PAGE_BYTES];

    specimen_blocks(blocks);
    for (unsigned i = 0; i < ITEMS; i++)
        journal_put_item(label, page, i, &(struct journal_item){.row = i * 499, .columns = {0x19}},
                         head.txn, blocks);
    journal_seal(label, page, &head);
    specimen_patch(page, 512, data, size);
    if (journal_peek(label, page, &head)) {
        size_t length = journal_head_bytes(label, head.count);
        uint8_t *bytes = memcpy(NEW(uint8_t, length), page, sizeof page);

        assert(length <= MAX_HEAD_BYTES);
        seal_again(label, bytes, head.count);

        bool intact = journal_verify(label, bytes, &head);

        assert(intact || size >= 3);
        for (unsigned i = 0; intact && i < head.count; i++) {
            journal_get_item(label, bytes, i, &item, blocks);
            assert(item.row < SPECIMEN_ROWS && blocks[0].state < BLOCK_STATES);
        }
        free(bytes);
    }
    free(label);
    return 0;
}
