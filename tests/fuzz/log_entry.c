/* A log header that is accepted names distinct rows that exist, in an entry that fits the log. */
#include "runtime/util.h"
#include "tests/rig/specimen.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct label *label = specimen_label();
    struct log_header header = specimen_log_header();
    uint8_t page[PAGE_BYTES];

    log_header_encode(label, &header, page);
    specimen_patch(page, sizeof page, data, size);
    specimen_seal(page, sizeof page);
    if (log_header_decode(label, page, &header)) {
        assert((1 + log_pages(label, &header)) * PAGE_BYTES +
                   (uint64_t)header.count * label->block_size <=
               label->log_bytes);
        for (unsigned i = 0; i < header.count; i++)
            assert(header.rows[i] < SPECIMEN_ROWS &&
                   (i == 0 || header.rows[i - 1] < header.rows[i]));
    }
    free(label);
    return 0;
}
