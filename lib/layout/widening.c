#include "layout/widening.h"

#include "format/record.h"
#include "layout/geometry.h"
#include "layout/layout.h"
#include "runtime/util.h"

/* In an old row, the last members have the unwritten columns. These come before them. */
static unsigned occupied_members(const struct label *label)
{
    return label->widening.k + label->m;
}

static unsigned unwritten_columns(const struct label *label)
{
    return label->k - label->widening.k;
}

static bool clears_areas(const struct label *label)
{
    return label->widening.area_start < label->widening.rows;
}

/* In each of these ranges of rows, as many members are freed as there are unwritten columns. The
 * last members are free as it is, and have their areas in one more range. */
static unsigned trading_ranges(const struct label *label)
{
    return (unsigned)divide_up(occupied_members(label), unwritten_columns(label));
}

static uint64_t area_of(const struct label *label, unsigned member)
{
    const struct widening *widening = &label->widening;

    if (!clears_areas(label))
        return widening->area_start;
    return widening->area_start + widening->area_rows * (member < occupied_members(label)
                                                             ? member / unwritten_columns(label)
                                                             : trading_ranges(label));
}

uint64_t widening_clearing_end(const struct label *label)
{
    return area_of(label, label->k + label->m - 1);
}

uint64_t widening_areas_end(const struct label *label)
{
    return widening_clearing_end(label) + label->widening.area_rows;
}

uint64_t widening_first_old_row(const struct label *label)
{
    const struct widening *widening = &label->widening;
    uint64_t consumed = round_down(widening->moved * label->k / widening->k, chunk_rows(label));

    return MIN(consumed, widening->rows) + widening_shift(label);
}

uint64_t widening_new_rows(const struct label *label)
{
    return round_up(divide_up(label->widening.rows * label->widening.k, label->k),
                    chunk_rows(label));
}

unsigned widening_member(const struct label *label, uint64_t row, unsigned column)
{
    const struct widening *widening = &label->widening;
    unsigned occupied = occupied_members(label), unwritten = unwritten_columns(label);
    unsigned member = column < widening->k ? column
                      : column < label->k  ? occupied + column - widening->k
                                           : column - unwritten;

    row -= widening_shift(label);
    if (member < widening->k + widening->m)
        member = (unsigned)((member + row / chunk_rows(label)) % (widening->k + widening->m));
    if (row < widening->area_start || row >= widening->cleared)
        return member;

    unsigned first_freed =
        (unsigned)((row - widening->area_start) / widening->area_rows) * unwritten;

    if (member >= occupied)
        return first_freed + member - occupied < occupied ? first_freed + member - occupied
                                                          : member;
    return member - first_freed < unwritten ? occupied + member - first_freed : member;
}

uint64_t widening_place(const struct label *label, unsigned member, uint64_t row)
{
    const struct widening *widening = &label->widening;

    if (row_is_old(label, row))
        return row - widening_shift(label);
    if (row >= widening->parked && row < widening->parked_end)
        return area_of(label, member) + row - widening->parked;
    return row;
}

uint64_t widening_member_bytes(const struct label *label)
{
    struct label shape = geometry_bare_shape(label);
    struct entry last = {.capacity = widening_new_rows(label)};
    uint64_t areas_end = geometry_parity_end(label, &last, widening_areas_end(label));

    last.records_offset = areas_end;
    return MAX(geometry_metadev_bytes(&shape, &last),
               geometry_parity_end(label, &last, label->widening.rows) + LABEL_AREA_BYTES);
}

/* Two tables, one in the work area and one after it, and a park. The slack counts towards it. */
uint64_t widening_reserve(const struct label *label, uint64_t size)
{
    struct label shape = geometry_bare_shape(label);

    shape.m = MIN(label->m + 1, MAX_PARITY);

    uint64_t table =
        layout_of(label->layout)->record_pages(&shape, size / label->block_size) * PAGE_BYTES;
    uint64_t need = 2 * (table + label->chunk_size);

    return need > size / 16 ? 0 : need - MIN(need, SLACK_BYTES);
}

static uint64_t area_rows_needed(const struct label *label)
{
    struct label shape = geometry_bare_shape(label);

    shape.widening = label->widening;
    return label->widening.park_rows +
           divide_up(
               layout_of(label->layout)
                       ->record_pages(&shape, label->widening.rows + label->widening.park_rows) *
                   PAGE_BYTES,
               label->block_size);
}

bool widening_plan(struct label *label, uint64_t park_rows, uint64_t room)
{
    struct widening *widening = &label->widening;
    const struct entry *first = label->entries;
    struct label shape = geometry_bare_shape(label);
    struct entry last = {0};

    *widening = (struct widening){WIDENING_CLEARING,      label->table_k,
                                  label->table_m,         first->capacity,
                                  .park_rows = park_rows, .zero_sum = label_zero_sum(label)};
    widening->area_rows = area_rows_needed(label);
    widening->cleared = widening->area_start =
        divide_up(geometry_records(label, first).end - geometry_parity_end(label, first, 0),
                  label->block_size);
    if (!room)
        return true;
    if (!unwritten_columns(label))
        return false;

    /* They end before the place where the records will be in the end. */
    geometry_fill(&shape, &last, room, 0);

    uint64_t end = round_down(MIN(widening->rows, last.capacity), chunk_rows(label));
    uint64_t span = (trading_ranges(label) + 1) * widening->area_rows;

    widening->cleared = widening->area_start = end - MIN(span, end);
    return widening->area_start >= widening_new_rows(label);
}

void widening_place_records(struct label *label)
{
    label->widening.stage = WIDENING_MOVING;
    label->table_k = label->table_m = 0;
    for (unsigned member = 0; member < label->k + label->m; member++) {
        struct entry *entry = &label->entries[member];

        entry->capacity = label->widening.rows + label->widening.park_rows;
        entry->records_offset =
            geometry_parity_end(label, entry, area_of(label, member) + label->widening.park_rows);
    }
}

static bool has_sound_sizes(const struct label *label)
{
    const struct widening *widening = &label->widening;
    uint64_t most = MAX_MEMBER_BYTES / label->block_size;

    return widening->stage <= WIDENING_MOVING && widening->k && widening->k <= label->k &&
           widening->m && widening->m <= label->m && widening->rows && widening->rows <= most &&
           widening->rows % chunk_rows(label) == 0 && widening->park_rows &&
           widening->park_rows <= most && widening->park_rows % chunk_rows(label) == 0 &&
           widening->area_start <= 2 * most && widening->area_rows == area_rows_needed(label) &&
           (unwritten_columns(label) || !clears_areas(label));
}

bool widening_is_sound(const struct label *label)
{
    const struct widening *widening = &label->widening;
    bool moving = widening->stage == WIDENING_MOVING;

    return has_sound_sizes(label) &&
           geometry_rows(label) == widening->rows + widening_shift(label) &&
           label->table_k == (moving ? 0 : widening->k) &&
           label->table_m == (moving ? 0 : widening->m) &&
           widening->area_start >= widening_new_rows(label) &&
           (!clears_areas(label) || widening_areas_end(label) <= widening->rows) &&
           widening->cleared >= (moving ? widening_clearing_end(label) : widening->area_start) &&
           widening->cleared <= widening_clearing_end(label) &&
           widening->moved <= (moving ? widening_new_rows(label) : 0) &&
           widening->moved % chunk_rows(label) == 0 && widening->parked <= widening->parked_end &&
           widening->parked_end - widening->parked <= widening->park_rows;
}
