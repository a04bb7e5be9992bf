/* The striped layout: one export, dealt to the data columns a chunk at a time. The columns move on
 * by one member with each chunk, and so do the m+1 copies with each page of records. */
#include "format/record.h"
#include "layout/geometry.h"
#include "layout/layout.h"
#include "layout/widening.h"
#include "runtime/util.h"

static uint64_t rows(const struct label *label)
{
    return label->entries[0].capacity;
}

/* A shift, since every block of every request asks. */
static uint64_t chunk_of(const struct label *label, uint64_t offset)
{
    return offset >> __builtin_ctzll(label->chunk_size);
}

static unsigned member(const struct label *label, uint64_t row, unsigned column)
{
    if (row_is_old(label, row))
        return widening_member(label, row, column);
    return (unsigned)((column + chunk_of(label, row * label->block_size)) % (label->k + label->m));
}

static uint64_t export_offset(const struct label *label, uint64_t row, unsigned column)
{
    bool old = row_is_old(label, row);
    unsigned k = old ? label->widening.k : label->k;
    uint64_t at = (row - (old ? widening_shift(label) : 0)) * label->block_size;
    uint64_t offset =
        (chunk_of(label, at) * k + column) * label->chunk_size + (at & (label->chunk_size - 1));

    /* The first old rows may have columns that have moved already. */
    if (old ? column >= k || offset < widening_position(label) : row_is_in_gap(label, row))
        return NOWHERE;
    return offset;
}

static bool is_in_old_rows(const struct label *label, uint64_t offset)
{
    return label->widening.stage && offset >= widening_position(label);
}

static unsigned data_columns(const struct label *label, uint64_t offset)
{
    return is_in_old_rows(label, offset) ? label->widening.k : label->k;
}

/* A range that leaves its chunk goes on in the same rows of the next column. */
static struct range export_rows(const struct label *label, uint64_t offset, uint64_t length)
{
    uint64_t chunk = label->chunk_size, last = offset + length - 1;
    bool several = offset / chunk != last / chunk;
    uint64_t shift = is_in_old_rows(label, offset) ? widening_shift(label) : 0;
    unsigned k = data_columns(label, offset);
    uint64_t from = offset / chunk / k * chunk + (several ? 0 : offset % chunk);
    uint64_t to = last / chunk / k * chunk + (several ? chunk - 1 : last % chunk);

    return (struct range){shift + from / label->block_size, shift + to / label->block_size + 1};
}

static unsigned export_column(const struct label *label, uint64_t offset)
{
    return (unsigned)(offset / label->chunk_size % data_columns(label, offset));
}

static unsigned page_copies(const struct label *label)
{
    return label_tolerance(label) + 1;
}

static uint64_t page_place(const struct label *label, uint64_t page, unsigned copy,
                           unsigned *metadev)
{
    unsigned columns = record_slots(label);

    *metadev = (unsigned)((page + copy) % columns);
    return label->entries[*metadev].records_offset +
           (page / columns * page_copies(label) + copy) * PAGE_BYTES;
}

static uint64_t record_pages(const struct label *label, uint64_t capacity)
{
    return divide_up(capacity, (uint64_t)records_per_page(label) * record_slots(label)) *
           page_copies(label);
}

static bool accepts(const struct label *label)
{
    bool sound = powerof2(label->chunk_size) && powerof2(label->granule_pages) &&
                 label->chunk_size >= label->block_size && label->chunk_size <= MAX_CHUNK_SIZE &&
                 !label->recorded_rows && label->map_bytes && !label->copies.state &&
                 rows(label) % chunk_rows(label) == 0 &&
                 rows(label) <= MAX_MEMBER_BYTES / label->block_size;

    for (const struct entry *entry = label->entries; entry < label->entries + label->k + label->m;
         entry++)
        sound &= entry->capacity == rows(label) &&
                 !(entry->flags & (ENTRY_HAS_META | ENTRY_CHANGING | ENTRY_RETIRED));
    return sound && (label->widening.stage ? widening_is_sound(label) : !label->table_k);
}

const struct layout_ops striped_layout = {
    .name = "striped",
    .keys = {"disk", "spare"},
    .thin = true,
    .interchangeable = true,
    .copies_per_metadev = 1,
    .rows = rows,
    .member = member,
    .export_offset = export_offset,
    .export_rows = export_rows,
    .export_column = export_column,
    .page_copies = page_copies,
    .page_place = page_place,
    .record_pages = record_pages,
    .accepts = accepts,
};
