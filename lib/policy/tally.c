#include "policy/tally.h"

#include "ends/copies_status.h"
#include "journal/log.h"
#include "layout/geometry.h"
#include "membership/health.h"
#include "membership/label_notes.h"
#include "membership/member.h"
#include "records/marks.h"
#include "records/records.h"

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
    unsigned export = array->layout->bare_data ? column : 0;
    uint64_t start = geometry_export_offset(array->label, row, column);

    ranges_add(&lost[export], start,
               MIN(start + array->label->block_size, geometry_export_bytes(array->label, export)));
}

struct range_list tally_list(const struct array *array, const struct ranges *ranges)
{
    struct range_list list = {0};
    size_t total = 0;

    for (unsigned c = 0; c < array->k; c++)
        total += ranges[c].count;
    list.items = NEW(struct named_range, total);
    for (unsigned c = 0; c < array->k; c++)
        for (unsigned n = 0; n < ranges[c].count; n++) {
            const struct range *range = &ranges[c].items[n];
            struct named_range *item = &list.items[list.count++];

            snprintf(item->member, sizeof item->member, "%s",
                     array->layout->bare_data ? array->members[c].name : array->spec.name);
            item->offset = range->start;
            item->length = range->end - range->start;
        }
    return list;
}

static unsigned count_out(const struct array *array, const struct tally *tally)
{
    return members_out(array) + (tally->without != NULL);
}

static bool is_out(const struct tally *tally, const struct member *member)
{
    return member_is_out(member) || member == tally->without;
}

/* A member that was taken out is still there to be read, but nothing may count on it. */
static bool lacks(const struct array *array, const struct tally *tally, const struct member *member,
                  const struct block_record *block)
{
    if (block->state != BLOCK_UNPROTECTED && block->sum == array->zero_sum)
        return false;
    return member->state != MEMBER_OK || member == tally->without ||
           (block->state != BLOCK_GOOD && block->state != BLOCK_VOID &&
            !(array->label->widening.stage && block->state == BLOCK_UNPROTECTED));
}

/* A file may have shrunk since the label noted its size. */
static uint64_t bytes_in_rows(const struct array *array, const struct member *member,
                              uint64_t first, uint64_t end)
{
    uint64_t block = array->label->block_size, size = entry_of(array, member)->size;

    if (!is_bare_data(array, member))
        return (end - first) * block;
    if (member->state == MEMBER_OK)
        size = MIN(size, member->stamp.size);
    return MIN(end * block, size) - MIN(first * block, size);
}

/* `count` blocks of the row are lacking, or on members that are unreliable. */
static void note_worst(const struct array *array, struct tally *tally, uint64_t row,
                       const struct block_record *blocks, unsigned count)
{
    tally->worst_row = MAX(tally->worst_row, count);
    for (unsigned c = 0; c < array->columns; c++) {
        const struct member *member = member_at(array, row, c);
        bool counted =
            lacks(array, tally, member, &blocks[c]) || member_is_unreliable(array, member);

        tally->lacking[member->index] |= counted;
        if (is_bare_data(array, member))
            tally->worst_beside[c] = MAX(tally->worst_beside[c], count - counted);
    }
}

static void tally_row(const struct array *array, struct tally *tally, uint64_t row,
                      const struct block_record *blocks)
{
    bool covered = row_is_protected(array, blocks);
    bool may_return = count_out(array, tally) > array_tolerance(array);
    bool unsynced = !covered;
    unsigned lacking = 0, copied = 0, doubtful = 0;

    for (unsigned c = 0; c < array->columns; c++) {
        const struct member *member = member_at(array, row, c);

        if (lacks(array, tally, member, &blocks[c])) {
            lacking++;
            copied += covered && copies_cover(array, c, row, tally->without);
        } else {
            doubtful += member_is_unreliable(array, member);
        }
    }
    note_worst(array, tally, row, blocks, lacking + doubtful);
    for (unsigned c = 0; c < array->columns; c++) {
        const struct member *member = member_at(array, row, c);
        const struct block_record *block = &blocks[c];
        unsigned state = block->state;
        bool needed =
            lacks(array, tally, member, block) && (is_out(tally, member) || state == BLOCK_DAMAGED);
        bool beyond = lacking - copied > array_tolerance(array) &&
                      !(covered && copies_cover(array, c, row, tally->without));
        bool filled = block->fingerprint != FINGERPRINT_UNREADABLE &&
                      block->fingerprint != fingerprint_of(array->zero_sum);

        tally->filled_damaged[member->index] += filled && state == BLOCK_DAMAGED;
        tally->filled_unknown[member->index] += filled && state == BLOCK_UNKNOWN;
        tally->damaged[member->index] += state == BLOCK_DAMAGED || state == BLOCK_LOST;
        tally->unknown[member->index] += state == BLOCK_UNKNOWN;
        tally->unreadable[member->index] |=
            state == BLOCK_DAMAGED && block->fingerprint == FINGERPRINT_UNREADABLE;
        tally->awaits_reading[member->index] |= block_awaits_reading(block);
        tally->rewritten |= state == BLOCK_REWRITTEN;
        unsynced |= state == BLOCK_REWRITTEN;
        if (c < array->k && (!covered || state == BLOCK_REWRITTEN))
            tally->unsynced_bytes += bytes_in_rows(array, member, row, row + 1);
        if (c < array->k && (state == BLOCK_LOST || state == BLOCK_VOID ||
                             (needed && !may_return && (beyond || state == BLOCK_REWRITTEN))))
            tally_lose(array, tally->lost, c, row);
        else if (c < array->k && state == BLOCK_UNKNOWN)
            tally_lose(array, tally->undecided, c, row);
    }
    tally->unsynced_rows += unsynced;
}

/* Rows that hold data, and have no records. */
static void tally_unrecorded(const struct array *array, struct tally *tally, uint64_t first,
                             uint64_t end)
{
    uint64_t block = array->label->block_size;

    if (first >= end)
        return;
    tally->unsynced_rows += end - first;
    tally->worst_row = array->columns;
    FOR_EACH_MEMBER (array, member)
        tally->lacking[member->index] = true;
    FOR_EACH_BARE_DATA (array, member) {
        tally->worst_beside[member->index] = array->columns - 1;
        tally->unsynced_bytes += bytes_in_rows(array, member, first, end);
    }
    FOR_EACH_BARE_DATA (array, member)
        if (is_out(tally, member) && count_out(array, tally) <= array_tolerance(array))
            ranges_add(&tally->lost[member->index], first * block,
                       MIN(end * block, entry_of(array, member)->size));
}

void tally_lose_uncovered(const struct array *array, const struct member *member,
                          struct ranges *lost)
{
    const struct entry *entry = entry_of(array, member);
    bool is_gone = member->state == MEMBER_REBUILDING || !(member->identified || member->rewritten);

    if (is_gone && (!array->spec.export || entry->flags & ENTRY_OUTGROWN) && !entry->stamp.mtime &&
        entry->stamp.size > entry->size)
        ranges_add(&lost[member->index], entry->size, entry->stamp.size);
}

/* Sets a bit in `zones` for each zone that has a marked row. */
static void count(struct array *array, struct tally *tally, uint8_t *zones)
{
    uint64_t rows = geometry_rows(array->label);
    struct record_hold hold = {0};

    tally->worst_row = count_out(array, tally);
    for (uint64_t first = 0, end; first < rows; first = end) {
        end = MIN(recorded_stretch_end(array, first), rows);
        if (!row_is_recorded(array, first)) {
            if (!array->layout->thin)
                tally_unrecorded(array, tally, first, end);
            continue;
        }
        end = MIN(end, round_up(first + 1, geometry_zone_rows(array->label)));
        if (!zone_is_marked(array, first))
            continue;
        if (records_hold(&hold, array, first, end))
            break;
        for (uint64_t row = first; row < end; row++) {
            if (!row_is_marked(array, record_of(array, row)) || row_is_in_gap(array->label, row))
                continue;
            setbit(zones, zone_bit(array, row));
            tally_row(array, tally, row, record_of(array, row));
        }
    }
    records_release(&hold);
    FOR_EACH_BARE_DATA (array, member)
        if (!array->view->online && count_out(array, tally) <= array_tolerance(array))
            tally_lose_uncovered(array, member, tally->lost);
}

/* A zone is unmarked only if no record can have changed unseen: by a client during the count, or by
 * a log that has yet to be replayed. */
void tally_take(struct array *array)
{
    const struct label *label = array->label;
    uint64_t marks = array->records->changed_marks;
    uint8_t zones[sizeof label->zones] = {0};
    struct tally *fresh = NEW(struct tally, 1);

    count(array, fresh, zones);
    tally_clear(&array->policy->tally);
    array->policy->tally = *fresh;
    free(fresh);
    if (!array->view->suspended &&
        (array->view->online ? marks == array->records->changed_marks
                             : !log_needs_recovery(array) && !label->live && !label->map_bytes))
        label_note_zones(array, zones);
}

void tally_refresh(struct array *array)
{
    struct policy *policy = array->policy;

    if (policy->tallied_marks == array->records->changed_marks &&
        policy->tallied_out == members_out(array) &&
        policy->tallied_unreliable == members_unreliable(array))
        return;
    policy->tallied_marks = array->records->changed_marks;
    policy->tallied_out = members_out(array);
    policy->tallied_unreliable = members_unreliable(array);
    tally_take(array);
}

uint64_t tally_lost_without(struct array *array, const struct member *member)
{
    uint8_t zones[sizeof array->label->zones] = {0};
    struct tally *tally = NEW(struct tally, 1);

    tally->without = member;
    count(array, tally, zones);

    uint64_t bytes = tally_lost_bytes(array, tally);

    tally_clear(tally);
    free(tally);
    return bytes;
}
