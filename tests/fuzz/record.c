/* No altered record passes its checksum, and one that is resealed has only states that exist. */
#include "format/cursor.h"
#include "tests/rig/specimen.h"

#include <assert.h>
#include <xxhash.h>

#define RECORD_BYTES (16 + 5 * 12)
#define ROW 77

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct label *label = specimen_label();
    struct block_record blocks[5];
    uint8_t original[RECORD_BYTES], bytes[RECORD_BYTES], again[RECORD_BYTES];
    uint64_t txn = 1;

    specimen_blocks(blocks);
    record_encode(label, ROW, txn, blocks, original);
    memcpy(bytes, original, sizeof bytes);
    specimen_patch(bytes, sizeof bytes, data, size);

    bool accepted = record_decode(label, ROW, bytes, &txn, blocks);

    assert(accepted == (memcmp(bytes, original, sizeof bytes) == 0));
    store_u64(bytes, XXH3_64bits_withSeed(bytes + 8, sizeof bytes - 8,
                                          XXH3_64bits_withSeed(label->uuid, UUID_BYTES, ROW)));
    if (record_decode(label, ROW, bytes, &txn, blocks)) {
        for (unsigned c = 0; c < 5; c++)
            assert(blocks[c].state < BLOCK_STATES);
        record_encode(label, ROW, txn, blocks, again);
        assert(memcmp(bytes, again, sizeof bytes) == 0);
    }
    free(label);
    return 0;
}
