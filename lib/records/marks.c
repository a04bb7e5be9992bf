#include "records/marks.h"

#include "layout/geometry.h"
#include "membership/label_notes.h"

bool row_is_protected(const struct array *array, const struct block_record *blocks)
{
    return blocks[array->k].state != BLOCK_UNPROTECTED;
}

bool row_is_marked(const struct array *array, const struct block_record *blocks)
{
    for (unsigned c = 0; c < array->columns; c++)
        if (blocks[c].state != BLOCK_GOOD && blocks[c].state != BLOCK_UNWRITTEN &&
            !block_is_pending(array, blocks, c))
            return true;
    return false;
}

unsigned zone_bit(const struct array *array, uint64_t row)
{
    return (unsigned)(row / geometry_zone_rows(array->label) % ZONE_BITS);
}

bool zone_is_marked(const struct array *array, uint64_t row)
{
    return isset(array->label->zones, zone_bit(array, row));
}

void zone_mark(struct array *array, uint64_t row)
{
    label_note_zone(array, zone_bit(array, row));
}

bool block_is_left_out(const struct array *array, const struct block_record *blocks, uint64_t row,
                       unsigned column)
{
    const struct entry *entry = &array->label->entries[column];

    return column < array->first_metadev && entry->flags & ENTRY_CHANGING &&
           row * array->label->block_size >= entry->synced_size &&
           row_is_protected(array, blocks) && blocks[column].sum == array->zero_sum;
}

bool row_is_written(const struct array *array, const struct block_record *blocks)
{
    for (unsigned c = 0; c < array->columns; c++)
        if (blocks[c].state != BLOCK_UNWRITTEN)
            return true;
    return false;
}
