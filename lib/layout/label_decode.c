#include "layout/label_decode.h"

#include "layout/geometry.h"
#include "layout/layout.h"
#include "layout/widening.h"

static bool entry_in_range(const struct label *label, unsigned column)
{
    const struct entry *entry = &label->entries[column];
    uint64_t most_rows = 4 * MAX_MEMBER_BYTES / label->block_size;

    if (entry->state > ENTRY_REBUILDING || entry->size > MAX_MEMBER_BYTES ||
        entry->rebuilt_rows > geometry_rows(label))
        return false;
    if (column < label_first_metadev(label))
        return true;
    if (entry->copies.offset % label->block_size || entry->copies.offset > 16 * MAX_MEMBER_BYTES ||
        entry->copies.shortfall > SHORTFALL_TOO_MANY || entry->meta_copy.pairing > PAIRING_UNPROVEN)
        return false;
    return entry->capacity <= most_rows && entry->records_offset <= 8 * MAX_MEMBER_BYTES &&
           entry->records_offset % PAGE_BYTES == 0 &&
           entry->records_offset >= geometry_parity_end(label, entry,
                                                        label->widening.stage
                                                            ? widening_new_rows(label)
                                                            : entry->capacity) &&
           (!(entry->flags & ENTRY_HOLDS_RECORDS) || entry->capacity >= geometry_rows(label));
}

enum label_verdict label_decode(const uint8_t *bytes, size_t length, struct label **label)
{
    struct label *unpacked;
    enum label_verdict verdict = label_unpack(bytes, length, &unpacked);

    if (verdict != LABEL_VALID)
        return verdict;

    bool sound = layout_of(unpacked->layout)->accepts(unpacked) &&
                 unpacked->self >= label_first_metadev(unpacked);

    for (unsigned c = 0; sound && c < unpacked->k + unpacked->m; c++)
        sound = entry_in_range(unpacked, c);
    if (!sound || !geometry_map_fits(unpacked)) {
        free(unpacked);
        return LABEL_DAMAGED;
    }
    *label = unpacked;
    return LABEL_VALID;
}
