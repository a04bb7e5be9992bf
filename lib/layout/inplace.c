/* The inplace layout: column c of every row is on member c, at the row's own offset. Each parity
 * member's metadata device has two whole tables of records. */
#include "format/record.h"
#include "layout/geometry.h"
#include "layout/layout.h"

static uint64_t rows(const struct label *label)
{
    uint64_t rows = label->recorded_rows;

    for (unsigned c = 0; c < label->k; c++)
        rows = MAX(rows, divide_up(label->entries[c].size, label->block_size));
    return rows;
}

static unsigned member(const struct label *label, uint64_t row, unsigned column)
{
    (void)label, (void)row;
    return column;
}

static uint64_t export_offset(const struct label *label, uint64_t row, unsigned column)
{
    (void)column;
    return row * label->block_size;
}

static struct range export_rows(const struct label *label, uint64_t offset, uint64_t length)
{
    return (struct range){offset / label->block_size,
                          divide_up(offset + length, label->block_size)};
}

static unsigned page_copies(const struct label *label)
{
    return RECORD_COPIES * label->m;
}

static uint64_t page_place(const struct label *label, uint64_t page, unsigned copy,
                           unsigned *metadev)
{
    *metadev = label->k + copy % label->m;
    return geometry_page_offset(label, &label->entries[*metadev], copy / label->m, page);
}

static uint64_t record_pages(const struct label *label, uint64_t capacity)
{
    return RECORD_COPIES * divide_up(capacity, records_per_page(label));
}

static bool accepts(const struct label *label)
{
    for (unsigned c = 0; c < label->k + label->m; c++) {
        const struct entry *entry = &label->entries[c];

        if (c < label->k ? entry->flags & ENTRY_RETIRED && entry->size
                         : entry->flags & (ENTRY_LEAVING | ENTRY_RETIRED))
            return false;
    }
    return label->copies.state <= COPIES_SETTLED && !label->widening.stage &&
           (!label->table_k || (label->table_k == label->k && label->table_m > label->m &&
                                label->table_m <= MAX_PARITY));
}

const struct layout_ops inplace_layout = {
    .name = "inplace",
    .keys = {"data", "parity"},
    .bare_data = true,
    .copies_per_metadev = RECORD_COPIES,
    .rows = rows,
    .member = member,
    .export_offset = export_offset,
    .export_rows = export_rows,
    .page_copies = page_copies,
    .page_place = page_place,
    .record_pages = record_pages,
    .accepts = accepts,
};
