#include "array/tally.h"

#include "array/copies_status.h"
#include "array/health.h"
#include "array/member.h"
#include "array/window.h"
#include "base/text.h"

void tally_clear(struct tally *tally)
{
    for (unsigned c = 0; c < MAX_DATA; c++) {
        ranges_clear(&tally->lost[c]);
        ranges_clear(&tally->undecided[c]);
    }
    *tally = (struct tally){0};
}

uint64_t tally_lost_bytes(const struct array *array, const struct tally *tally)
{
    uint64_t bytes = 0;

    for (unsigned c = 0; c < array->k; c++)
        bytes += ranges_bytes(&tally->lost[c]);
    return bytes;
}

void tally_lose(const struct array *array, struct ranges *lost, unsigned column, uint64_t row)
{
    uint64_t start = geometry_export_offset(array->label, row, column);
    uint64_t end = start + array->label->block_size;

    if (is_striped(array))
        ranges_add(lost, start, end);
    else
        ranges_add(&lost[column], start, MIN(end, array->label->entries[column].size));
}

json_t *lost_json(const struct array *array, const struct ranges *lost)
{
    json_t *list = json_array();

    for (unsigned c = 0; c < array->k; c++)
        for (unsigned i = 0; i < lost[c].count; i++) {
            const struct range *range = &lost[c].items[i];
            const char *name = is_striped(array) ? array->spec.name : array->members[c].name;

            json_array_append_new(list, json_pack("{so sI sI}", "member", text_json(name), "offset",
                                                  (json_int_t)range->start, "length",
                                                  (json_int_t)(range->end - range->start)));
        }
    return list;
}

/* A member that was taken out is still there to be read, but nothing may count on it. */
static bool lacks(const struct array *array, const struct member *member,
                  const struct block_record *block)
{
    if (block->state != BLOCK_UNPROTECTED && block->sum == array->zero_sum)
        return false;
    return member->state != MEMBER_OK || (block->state != BLOCK_GOOD && block->state != BLOCK_VOID);
}

void tally_row(const struct array *array, struct tally *tally, uint64_t row,
               const struct block_record *blocks)
{
    bool covered = row_is_protected(array, blocks);
    bool may_return = members_out(array) > array->m;
    bool unsynced = !covered;
    unsigned lacking = 0, copied = 0, doubtful = 0;

    for (unsigned c = 0; c < array->columns; c++) {
        const struct member *member = member_at(array, row, c);

        if (lacks(array, member, &blocks[c])) {
            lacking++;
            copied += covered && copies_cover(array, c, row);
        } else {
            doubtful += member_is_unreliable(array, member);
        }
    }
    tally->worst_row = MAX(tally->worst_row, lacking + doubtful);
    for (unsigned c = 0; c < array->columns; c++) {
        const struct member *member = member_at(array, row, c);
        const struct block_record *block = &blocks[c];
        unsigned state = block->state;
        bool needed =
            lacks(array, member, block) && (member_is_out(member) || state == BLOCK_DAMAGED);
        bool beyond = lacking - copied > array->m && !(covered && copies_cover(array, c, row));
        bool filled = block->print != PRINT_UNREADABLE && block->print != print_of(array->zero_sum);

        tally->filled_damaged[member->column] += filled && state == BLOCK_DAMAGED;
        tally->filled_unknown[member->column] += filled && state == BLOCK_UNKNOWN;
        tally->damaged[member->column] += state == BLOCK_DAMAGED || state == BLOCK_LOST;
        tally->unknown[member->column] += state == BLOCK_UNKNOWN;
        tally->unreadable[member->column] |=
            state == BLOCK_DAMAGED && block->print == PRINT_UNREADABLE;
        tally->rewritten |= state == BLOCK_REWRITTEN;
        unsynced |= state == BLOCK_REWRITTEN;
        if (c < array->k && (state == BLOCK_LOST || state == BLOCK_VOID ||
                             (needed && !may_return && (beyond || state == BLOCK_REWRITTEN))))
            tally_lose(array, tally->lost, c, row);
        else if (c < array->k && state == BLOCK_UNKNOWN)
            tally_lose(array, tally->undecided, c, row);
    }
    tally->unsynced_rows += unsynced;
}

void tally_unrecorded(const struct array *array, struct tally *tally, uint64_t first, uint64_t end)
{
    uint64_t block = array->label->block_size;

    if (first >= end)
        return;
    tally->unsynced_rows += end - first;
    tally->worst_row = array->columns;
    FOR_EACH_DATA (array, member)
        if (member_is_out(member) && members_out(array) <= array->m)
            ranges_add(&tally->lost[member->column], first * block,
                       MIN(end * block, entry_of(array, member)->size));
}

void tally_lose_uncovered(const struct array *array, const struct member *member,
                          struct ranges *lost)
{
    const struct entry *entry = entry_of(array, member);
    bool is_gone = member->state == MEMBER_REBUILDING || !(member->identified || member->rewritten);

    if (is_gone && (!array->spec.export || entry->flags & ENTRY_OUTGROWN) && !entry->stamp.mtime &&
        entry->stamp.size > entry->size)
        ranges_add(&lost[member->column], entry->size, entry->stamp.size);
}

void tally_take(struct array *array, struct tally *tally)
{
    struct label *label = array->label;
    uint8_t marked[sizeof label->zones] = {0};
    struct window window = {0};

    tally_clear(tally);
    tally->worst_row = members_out(array);
    for (uint64_t first = 0; first < label->recorded_rows; first += geometry_zone_rows(label)) {
        if (!zone_is_marked(array, first))
            continue;
        if (window_load(&window, array, first, label->recorded_rows))
            break;
        for (uint64_t row = first; row < MIN(window.end, label->recorded_rows); row++) {
            if (!row_is_marked(array, window_row(&window, row)))
                continue;
            setbit(marked, zone_bit(array, row));
            tally_row(array, tally, row, window_row(&window, row));
        }
    }
    window_free(&window);
    tally_unrecorded(array, tally, label->recorded_rows, geometry_rows(label));
    FOR_EACH_DATA (array, member)
        if (members_out(array) <= array->m)
            tally_lose_uncovered(array, member, tally->lost);
    if (!array->halted && !array->logged && !label->live && !label->map_bytes)
        memcpy(label->zones, marked, sizeof marked);
}
