#include "array/tally.h"

#include "array/member.h"
#include "array/window.h"

void tally_clear(struct tally *tally)
{
    for (unsigned c = 0; c < MAX_DATA; c++)
        ranges_clear(&tally->lost[c]);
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
    uint64_t start = row * array->label->block_size;

    ranges_add(&lost[column], start,
               MIN(start + array->label->block_size, array->label->entries[column].size));
}

json_t *lost_json(const struct array *array, const struct ranges *lost)
{
    json_t *list = json_array();

    FOR_EACH_DATA (array, member)
        for (unsigned i = 0; i < lost[member->column].count; i++) {
            const struct range *range = &lost[member->column].items[i];

            json_array_append_new(list, json_pack("{ss sI sI}", "member", member->name, "offset",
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

static void count_row(const struct array *array, struct tally *tally, uint64_t row,
                      const struct block_record *blocks)
{
    bool covered = row_is_protected(array, blocks);
    bool may_return = members_out(array) > array->m;
    bool unsynced = !covered;
    unsigned lacking = 0;

    FOR_EACH_MEMBER (array, member)
        lacking += lacks(array, member, &blocks[member->column]);
    tally->worst_row = MAX(tally->worst_row, lacking);
    FOR_EACH_MEMBER (array, member) {
        const struct block_record *block = &blocks[member->column];
        unsigned state = block->state;
        bool needed =
            lacks(array, member, block) && (member_is_out(member) || state == BLOCK_DAMAGED);

        tally->damaged[member->column] += state == BLOCK_DAMAGED || state == BLOCK_LOST;
        tally->unknown[member->column] += state == BLOCK_UNKNOWN;
        tally->unreadable[member->column] |=
            state == BLOCK_DAMAGED && block->print == PRINT_UNREADABLE;
        unsynced |= state == BLOCK_REWRITTEN;
        if (is_data(array, member) &&
            (state == BLOCK_LOST || state == BLOCK_VOID ||
             (needed && !may_return && (lacking > array->m || state == BLOCK_REWRITTEN))))
            tally_lose(array, tally->lost, member->column, row);
    }
    tally->unsynced_rows += unsynced;
}

static void count_unrecorded(const struct array *array, struct tally *tally)
{
    const struct label *label = array->label;
    uint64_t rows = geometry_rows(label) - label->recorded_rows;

    if (!rows)
        return;
    tally->unsynced_rows += rows;
    tally->worst_row = array->columns;
    FOR_EACH_DATA (array, member)
        if (member_is_out(member) && members_out(array) <= array->m)
            ranges_add(&tally->lost[member->column], label->recorded_rows * label->block_size,
                       entry_of(array, member)->size);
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
            count_row(array, tally, row, window_row(&window, row));
        }
    }
    window_free(&window);
    count_unrecorded(array, tally);
    if (!array->halted && !array->logged)
        memcpy(label->zones, marked, sizeof marked);
}
