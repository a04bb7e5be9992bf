/* A label that is accepted has its regions in order, and survives being written again. */
#include "format/cursor.h"
#include "layout/geometry.h"
#include "layout/label_decode.h"
#include "tests/rig/specimen.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_regions(const struct label *label)
{
    assert(log_capacity(label) > 0);
    for (unsigned c = label->k; c < label->k + label->m; c++) {
        const struct entry *entry = &label->entries[c];

        assert(geometry_metadev_bytes(label, entry) > entry->records_offset);
        if (entry->flags & ENTRY_HOLDS_RECORDS)
            assert(geometry_parity_end(label, entry, geometry_rows(label)) <=
                   entry->records_offset);
    }
}

static void check(const uint8_t *bytes, size_t size)
{
    struct label *label = NULL, *again = NULL;

    if (label_decode(bytes, size, &label) != LABEL_VALID)
        return;
    check_regions(label);

    uint8_t *encoded = NEW(uint8_t, label_room(label));

    label_encode(label, encoded);

    enum label_verdict verdict = label_decode(encoded, label_span(encoded), &again);

    assert(verdict == LABEL_VALID && memcmp(label->uuid, again->uuid, UUID_BYTES) == 0);
    assert(!label_newer(label, again) && geometry_rows(label) == geometry_rows(again));
    free(encoded);
    free(again);
    free(label);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct label *label = specimen_label();
    size_t room = label_room(label);
    uint8_t *bytes = NEW(uint8_t, room);

    check(data, size);
    label_encode(label, bytes);
    specimen_patch(bytes, room, data, size);
    specimen_seal(bytes, MIN(MAX((uint32_t)load_u64(bytes + 16), 16), room));
    assert(label_span(bytes) <= LABEL_AREA_BYTES);
    check(bytes, room);
    free(bytes);
    free(label);
    return 0;
}
