#include "layout/geometry.h"

#include "format/record.h"
#include "layout/layout.h"
#include "layout/widening.h"

uint64_t geometry_rows(const struct label *label)
{
    return layout_of(label->layout)->rows(label);
}

uint64_t geometry_log_bytes(uint64_t longest_member, uint32_t block_size)
{
    uint64_t wanted = MAX(MIN(longest_member / 64, 64 * MIB), 6 * (uint64_t)block_size);

    /* Parity then starts on a MiB boundary. */
    return round_up(LOG_OFFSET + wanted, MIB) - LOG_OFFSET;
}

uint64_t geometry_label_offset(unsigned copy, uint64_t metadev_size)
{
    if (copy == 0)
        return 0;
    return MAX(round_down(metadev_size, PAGE_BYTES), 2 * LABEL_AREA_BYTES) - LABEL_AREA_BYTES;
}

uint64_t geometry_data_offset(const struct label *label, unsigned column)
{
    if (column < label_first_metadev(label) || label->entries[column].flags & ENTRY_HAS_META)
        return 0;
    return LOG_OFFSET + label->log_bytes;
}

uint64_t geometry_parity_end(const struct label *label, const struct entry *entry, uint64_t rows)
{
    return LOG_OFFSET + label->log_bytes +
           (entry->flags & ENTRY_HAS_META ? 0 : rows * label->block_size);
}

uint64_t geometry_page_offset(const struct label *label, const struct entry *entry, unsigned copy,
                              uint64_t page)
{
    uint64_t table_pages = divide_up(entry->capacity, records_per_page(label));

    return entry->records_offset + (copy * table_pages + page) * PAGE_BYTES;
}

struct range geometry_records(const struct label *label, const struct entry *entry)
{
    uint64_t pages = layout_of(label->layout)->record_pages(label, entry->capacity);

    return (struct range){entry->records_offset, entry->records_offset + pages * PAGE_BYTES};
}

uint64_t geometry_block_offset(const struct label *label, unsigned member, uint64_t row)
{
    return geometry_data_offset(label, member) +
           (label->widening.stage ? widening_place(label, member, row) : row) * label->block_size;
}

unsigned geometry_member(const struct label *label, uint64_t row, unsigned column)
{
    return layout_of(label->layout)->member(label, row, column);
}

uint64_t geometry_export_offset(const struct label *label, uint64_t row, unsigned column)
{
    return layout_of(label->layout)->export_offset(label, row, column);
}

struct range geometry_export_rows(const struct label *label, uint64_t offset, uint64_t length)
{
    return layout_of(label->layout)->export_rows(label, offset, length);
}

uint64_t geometry_export_bytes(const struct label *label, unsigned export)
{
    if (layout_of(label->layout)->bare_data)
        return label->entries[export].size;
    return (label->widening.stage ? label->widening.rows * label->widening.k
                                  : geometry_rows(label) * label->k) *
           label->block_size;
}

struct label geometry_bare_shape(const struct label *label)
{
    return (struct label){.layout = label->layout,
                          .k = label->k,
                          .m = label->m,
                          .block_size = label->block_size,
                          .chunk_size = label->chunk_size,
                          .log_bytes = label->log_bytes};
}

uint64_t geometry_served_bytes(const struct label *label, unsigned export)
{
    const struct entry *entry = &label->entries[export];

    return entry->flags & ENTRY_CHANGING ? entry->synced_size
                                         : geometry_export_bytes(label, export);
}

unsigned geometry_page_copies(const struct label *label)
{
    return layout_of(label->layout)->page_copies(label);
}

uint64_t geometry_page_place(const struct label *label, uint64_t page, unsigned copy,
                             unsigned *member)
{
    return layout_of(label->layout)->page_place(label, page, copy, member);
}

static uint64_t map_bytes_needed(const struct label *label)
{
    return divide_up(divide_up(geometry_rows(label), records_per_page(label)),
                     8 * (uint64_t)label->granule_pages);
}

void geometry_make_map(struct label *label, uint32_t least_pages)
{
    for (label->granule_pages = least_pages ?: MIN_GRANULE_PAGES;
         map_bytes_needed(label) > MAX_MAP_BYTES;)
        label->granule_pages *= 2;
    label->map_bytes = (uint32_t)map_bytes_needed(label);
    memset(label_map(label), 0, MAX_MAP_BYTES);
}

bool geometry_map_fits(const struct label *label)
{
    return !label->map_bytes ||
           (label->granule_pages && map_bytes_needed(label) <= label->map_bytes);
}

/* While a widening clears its work areas, the old records can end after all that it will need. */
uint64_t geometry_metadev_bytes(const struct label *label, const struct entry *entry)
{
    return MAX(geometry_records(label, entry).end + LABEL_AREA_BYTES,
               label->widening.stage ? widening_member_bytes(label) : 0);
}

uint64_t geometry_zone_rows(const struct label *label)
{
    return (uint64_t)ZONE_PAGES * records_per_page(label);
}

void geometry_place(const struct label *label, struct entry *entry, uint64_t rows)
{
    entry->capacity = rows;
    entry->records_offset = geometry_parity_end(label, entry, rows);
}

/* Either way the capacity leaps, so that many small growths do not leave many dead tables. */
void geometry_extend(const struct label *label, struct entry *entry, uint64_t rows)
{
    uint64_t old_end = geometry_records(label, entry).end;

    if (entry->flags & ENTRY_HAS_META) {
        entry->capacity = MAX(rows, 2 * entry->capacity);
        entry->records_offset = old_end;
        return;
    }

    uint64_t past_old =
        divide_up(old_end - geometry_parity_end(label, entry, 0), label->block_size);

    geometry_place(label, entry, MAX(rows, past_old));
}

uint64_t geometry_metadev_need(const struct label *label, const struct entry *entry, uint64_t rows)
{
    struct entry trial = {.flags = entry->flags};

    geometry_place(label, &trial, rows);
    return geometry_metadev_bytes(label, &trial);
}

void geometry_fill(const struct label *label, struct entry *entry, uint64_t metadev_size,
                   uint64_t rows)
{
    for (uint64_t step = MAX_MEMBER_BYTES / label->block_size / 2; step; step /= 2)
        if (geometry_metadev_need(label, entry, rows + step) + SLACK_BYTES <= metadev_size)
            rows += step;
    geometry_place(label, entry, rows);
    entry->copies = (struct metadev_copies){0};
}

/* With as many rows as fit below `end`, if those are at least `rows`. */
static bool fill_below(const struct label *label, struct entry *entry, uint64_t end, uint64_t rows)
{
    struct entry trial = *entry;

    geometry_fill(label, &trial, end + LABEL_AREA_BYTES + SLACK_BYTES, 0);
    geometry_place(label, entry, round_down(trial.capacity, MAX(chunk_rows(label), 1U)));
    return entry->capacity >= rows;
}

bool geometry_place_clear(const struct label *label, struct entry *entry, uint64_t metadev_size,
                          uint64_t rows, struct range taken)
{
    if (fill_below(label, entry, metadev_size - MIN(metadev_size, LABEL_AREA_BYTES + SLACK_BYTES),
                   rows) &&
        entry->records_offset >= taken.end)
        return true;
    if (fill_below(label, entry,
                   MIN(taken.start, metadev_size - MIN(metadev_size, LABEL_AREA_BYTES)), rows) &&
        geometry_metadev_bytes(label, entry) <= metadev_size)
        return true;
    geometry_place(label, entry, rows);
    entry->records_offset = MAX(entry->records_offset, taken.end);
    return geometry_metadev_bytes(label, entry) <= metadev_size;
}

unsigned label_self_in(const struct label *label, unsigned k, unsigned m)
{
    if (label->self == SELF_SPARE)
        return SELF_SPARE;

    unsigned self =
        label->self - label_first_metadev(label) + (layout_of(label->layout)->bare_data ? k : 0);

    return self < k + m ? self : SELF_SPARE;
}

struct label *label_recast(const struct label *label, unsigned k, unsigned m)
{
    struct label *recast = label_new(k, m);
    unsigned from = label_first_metadev(label), to = from ? k : 0;

    *recast = *label;
    recast->k = k;
    recast->m = m;
    recast->self = label_self_in(label, k, m);
    memcpy(recast->entries, label->entries, MIN(from, to) * sizeof *label->entries);
    memcpy(recast->entries + to, label->entries + from,
           MIN(label->k + label->m - from, k + m - to) * sizeof *label->entries);
    memcpy(label_map(recast), label_map(label), label->map_bytes);
    return recast;
}
