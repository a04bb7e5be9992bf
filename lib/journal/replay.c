#include "journal/replay.h"

#include "journal/journal_entry.h"
#include "journal/replay_scan.h"
#include "journal/salvage.h"
#include "layout/geometry.h"
#include "membership/access.h"
#include "membership/member.h"
#include "membership/quorum.h"
#include "records/marks.h"
#include "records/pages.h"

#include <limits.h>
#include <xxhash.h>

#define ANY_ITEM UINT_MAX

struct carried_block {
    unsigned item, column;
    uint64_t sum;
    bool intact;
};

/* The transaction's entry on one metadata device. */
struct metadev_entry {
    const struct location *location; /* NULL if the metadata device has no intact head */
    uint64_t offset;                 /* where it is, or where it belongs */
    struct carried_block *blocks;    /* in their order there */
    unsigned count;
};

struct txn {
    uint8_t *bytes; /* a copy of its head, on the heap */
    size_t head_bytes;
    struct journal_head head;
    struct journal_item *items;
    bool *skipped; /* by item */
    unsigned half;
    struct metadev_entry entries[MAX_COLUMNS];
};

struct replay {
    struct array *array;
    struct journal_scan scan;
    const struct replay_edits *versions;
    struct faults faults;
    int read_errors[MAX_COLUMNS];
    uint64_t used[MAX_COLUMNS][2]; /* of each half of each log, by the transactions so far */
    struct txn txn;                /* in hand */
};

/* NOLINTBEGIN(bugprone-macro-parentheses): `each` is the name of a new variable. */
#define FOR_EACH_BLOCK(entry, each)                                                                \
    for (struct carried_block *each = (entry)->blocks; each < (entry)->blocks + (entry)->count;    \
         each++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* A bad sector in a log costs only what lay there. A metadata device that answers nothing fails. */
static int fail_silent_members(struct replay *replay)
{
    FOR_EACH_METADEV (replay->array, member) {
        int *error = &replay->read_errors[member->index];

        if (*error && !disk_answers(replay->array, member->metadev))
            replay->faults.metadev[member->index] = *error;
        *error = 0;
    }

    int result = faults_fail_members(replay->array, &replay->faults);

    replay->faults = (struct faults){0};
    return result;
}

static bool takes_part(const struct replay *replay, const struct member *member)
{
    return member->active && isset(replay->txn.head.participants, member->index);
}

/* From the start of its entry. */
static size_t block_offset(const struct replay *replay, const struct metadev_entry *entry,
                           const struct carried_block *block)
{
    return replay->txn.head_bytes +
           (size_t)(block - entry->blocks) * replay->array->label->block_size;
}

static void list_blocks(struct replay *replay, const uint64_t *sums, unsigned metadev)
{
    const struct array *array = replay->array;
    struct txn *txn = &replay->txn;
    struct metadev_entry *entry = &txn->entries[metadev];
    unsigned most = journal_entry_limit(array->label) / array->label->block_size;

    entry->blocks = NEW(struct carried_block, most);
    for (unsigned c = 0; c < array->columns; c++)
        for (unsigned i = 0; i < txn->head.count && entry->count < most; i++)
            if (isset(txn->items[i].columns, c) &&
                journal_carries(array->label, metadev, txn->items[i].row, c))
                entry->blocks[entry->count++] =
                    (struct carried_block){i, c, sums[(size_t)i * array->columns + c], false};
}

/* Entries were given room in the order of their transactions, and in the same half on every
 * metadata device. So the room after the entries before this one is free, if the metadata device
 * lacks it. */
static void place_entry(struct replay *replay, unsigned metadev)
{
    struct metadev_entry *entry = &replay->txn.entries[metadev];
    uint64_t start = LOG_OFFSET + replay->txn.half * journal_half_bytes(replay->array->label);
    uint64_t *used = &replay->used[metadev][replay->txn.half];

    entry->offset = entry->location ? entry->location->offset : start + *used;
    *used = entry->offset - start + block_offset(replay, entry, entry->blocks + entry->count);
}

static void adopt_head(struct replay *replay, const uint8_t *bytes, const struct journal_head *head,
                       uint64_t offset)
{
    const struct array *array = replay->array;
    struct txn *txn = &replay->txn;
    uint64_t *sums = NEW(uint64_t, (size_t)head->count * array->columns);

    txn->head = *head;
    txn->head_bytes = journal_head_bytes(array->label, head->count);
    txn->bytes = memcpy(NEW(uint8_t, txn->head_bytes), bytes, txn->head_bytes);
    txn->items = NEW(struct journal_item, head->count);
    txn->skipped = NEW(bool, head->count);
    txn->half = offset >= LOG_OFFSET + journal_half_bytes(array->label);
    for (unsigned i = 0; i < head->count; i++) {
        struct block_record record[MAX_COLUMNS];

        journal_get_item(array->label, bytes, i, &txn->items[i], record);
        for (unsigned c = 0; c < array->columns; c++)
            sums[(size_t)i * array->columns + c] = record[c].sum;
    }
    FOR_EACH_METADEV (array, member) {
        list_blocks(replay, sums, member->index);
        place_entry(replay, member->index);
    }
    free(sums);
}

/* Reads the first `length` bytes of a metadata device's entry into a loan, or returns NULL. */
static uint8_t *read_entry(struct replay *replay, unsigned metadev, size_t length)
{
    struct array *array = replay->array;
    uint8_t *bytes = arena_take_surely(array->env->metadata, length);

    if (journal_read(array, metadev, bytes, replay->txn.entries[metadev].offset, length,
                     replay->read_errors))
        return bytes;
    arena_give(array->env->metadata, bytes, length);
    return NULL;
}

static void check_blocks(struct replay *replay, struct metadev_entry *entry, const uint8_t *bytes)
{
    FOR_EACH_BLOCK (entry, block)
        block->intact = bytes && XXH3_64bits(bytes + block_offset(replay, entry, block),
                                             replay->array->label->block_size) == block->sum;
}

static void check_entry(void *arg, unsigned metadev)
{
    struct replay *replay = arg;
    const struct label *label = replay->array->label;
    struct metadev_entry *entry = &replay->txn.entries[metadev];
    const struct location *location = entry->location;
    uint8_t *bytes = location ? read_entry(replay, metadev, location->bytes) : NULL;
    struct journal_head head;

    if (bytes && journal_peek(label, bytes, &head) && head.txn == location->txn &&
        journal_head_bytes(label, head.count) <= location->bytes &&
        journal_verify(label, bytes, &head)) {
        if (!replay->txn.bytes)
            adopt_head(replay, bytes, &head, location->offset);
        if (block_offset(replay, entry, entry->blocks + entry->count) == location->bytes)
            check_blocks(replay, entry, bytes);
    } else {
        entry->location = NULL;
    }
    if (bytes)
        arena_give(replay->array->env->metadata, bytes, location->bytes);
}

/* Whether a metadata device that took part, and is still here, lacks a block of that item. */
static bool lacks_blocks(const struct replay *replay, unsigned item)
{
    FOR_EACH_METADEV (replay->array, member)
        FOR_EACH_BLOCK (&replay->txn.entries[member->index], block)
            if (!block->intact && (item == ANY_ITEM || block->item == item) &&
                takes_part(replay, member))
                return true;
    return false;
}

static bool is_complete(const struct replay *replay)
{
    FOR_EACH_METADEV (replay->array, member)
        if (takes_part(replay, member) && !replay->txn.entries[member->index].location)
            return false;
    return !lacks_blocks(replay, ANY_ITEM);
}

/* Into a metadata device's entry, at `offset` in it, unless that would be outside its half of the
 * log. */
static void repair(struct replay *replay, const struct member *member, const uint8_t *bytes,
                   size_t offset, size_t length)
{
    uint64_t at = replay->txn.entries[member->index].offset + offset;
    uint64_t end = LOG_OFFSET + (replay->txn.half + 1) * journal_half_bytes(replay->array->label);

    if (takes_part(replay, member) && at + length <= end)
        salvage_write(replay->array, bytes, length, member->metadev, at,
                      &replay->faults.metadev[member->index]);
}

/* Restores the item's blocks that some metadata devices lack, and journals them there. False if it
 * cannot. */
static bool complete_row(struct replay *replay, unsigned item)
{
    struct array *array = replay->array;
    struct txn *txn = &replay->txn;
    struct block_record record[MAX_COLUMNS];
    struct salvage salvage;

    journal_get_item(array->label, txn->bytes, item, &txn->items[item], record);
    salvage_begin(&salvage, array, txn->items[item].row, record);
    FOR_EACH_METADEV (array, member) {
        const struct metadev_entry *entry = &txn->entries[member->index];

        FOR_EACH_BLOCK (entry, block)
            if (block->item == item && block->intact && !salvage.known[block->column])
                salvage_offer(&salvage, block->column, member->metadev,
                              entry->offset + block_offset(replay, entry, block));
    }

    bool whole = salvage_restore(&salvage);

    if (whole)
        REACHED(array->env, rows_restored);
    else
        REACHED(array->env, rows_skipped);
    FOR_EACH_METADEV (array, member) {
        const struct metadev_entry *entry = &txn->entries[member->index];

        FOR_EACH_BLOCK (entry, block)
            if (whole && block->item == item && !block->intact)
                repair(replay, member, salvage_block(&salvage, block->column),
                       block_offset(replay, entry, block), array->label->block_size);
    }
    salvage_end(&salvage);
    return whole;
}

/*
 * Decides which rows of an incomplete transaction roll forward, and journals them everywhere first,
 * or a second crash could leave them neither old nor new. A row that is in a later transaction
 * needs no deciding: it joined that one only after this one was journaled everywhere.
 */
static int complete_txn(struct replay *replay)
{
    struct txn *txn = &replay->txn;
    bool decided = false;

    for (unsigned i = 0; i < txn->head.count; i++) {
        struct journaled_row *row = scan_row(&replay->scan, txn->items[i].row);
        bool last = row->last_txn == txn->head.txn;

        txn->skipped[i] = last && lacks_blocks(replay, i) && !complete_row(replay, i);
        row->unsure |= !txn->skipped[i];
        decided |= last && !txn->skipped[i];
    }
    if (!decided)
        return fail_silent_members(replay);
    FOR_EACH_METADEV (replay->array, member)
        if (!txn->entries[member->index].location)
            repair(replay, member, txn->bytes, 0, txn->head_bytes);
    faults_flush_metadevs(replay->array, &replay->faults);
    return fail_silent_members(replay);
}

static void write_in_place(void *arg, unsigned metadev)
{
    struct replay *replay = arg;
    struct array *array = replay->array;
    struct txn *txn = &replay->txn;
    struct metadev_entry *entry = &txn->entries[metadev];
    struct group group = {.io = &array->env->io};

    if (!entry->count || !takes_part(replay, &array->members[metadev]))
        return;

    size_t length = block_offset(replay, entry, entry->blocks + entry->count);
    uint8_t *bytes = read_entry(replay, metadev, length);

    check_blocks(replay, entry, bytes);
    FOR_EACH_BLOCK (entry, block) {
        uint64_t row = txn->items[block->item].row;
        const struct member *member = member_at(array, row, block->column);

        if (txn->skipped[block->item] || !member_may_write(array, member) ||
            edits_spare(replay->versions, row, block->column))
            continue;
        if (block->intact)
            group_write(&group, member->disk, bytes + block_offset(replay, entry, block),
                        member_offset(array, member, row), member_bytes(array, member, row),
                        &replay->faults.blocks[member->index]);
        else
            scan_row(&replay->scan, row)->unsure = true;
    }
    group_wait(&group);
    if (bytes)
        arena_give(array->env->metadata, bytes, length);
}

static int apply_records(struct replay *replay)
{
    struct array *array = replay->array;
    struct txn *txn = &replay->txn;

    for (unsigned i = 0; i < txn->head.count; i++) {
        struct block_record record[MAX_COLUMNS];
        uint64_t row = txn->items[i].row;
        struct record_hold hold = {0};

        journal_get_item(array->label, txn->bytes, i, &txn->items[i], record);
        if (!txn->skipped[i] && !records_hold(&hold, array, row, row + 1))
            record_apply(array, row, txn->head.txn, record);
        records_release(&hold);
        if (array->view->suspended)
            return -1;
    }
    return records_dirtiness(array) > array->records->limit ? records_store(array) : 0;
}

static int replay_txn(struct replay *replay)
{
    struct array *array = replay->array;

    parallel(array->loop, array->columns, check_entry, replay);
    if (fail_silent_members(replay) || !replay->txn.bytes)
        return array->view->suspended ? -1 : 0;
    if (!is_complete(replay) && complete_txn(replay))
        return -1;
    parallel(array->loop, array->columns, write_in_place, replay);
    return fail_silent_members(replay) ? -1 : apply_records(replay);
}

/* Takes in hand the transaction of the locations from `first` on. Returns the next transaction's
 * first. */
static size_t begin_txn(struct replay *replay, size_t first)
{
    const struct location *locations = replay->scan.locations;
    size_t end = first;

    replay->txn = (struct txn){0};
    for (; end < replay->scan.count && locations[end].txn == locations[first].txn; end++)
        if (replay->array->members[locations[end].metadev].active)
            replay->txn.entries[locations[end].metadev] = (struct metadev_entry){
                .location = &locations[end], .offset = locations[end].offset};
    return end;
}

static void end_txn(struct txn *txn)
{
    for (unsigned c = 0; c < MAX_COLUMNS; c++)
        free(txn->entries[c].blocks);
    free(txn->skipped);
    free(txn->items);
    free(txn->bytes);
}

/* Every metadata device carries the blocks of bare data members, so one lists them all. */
int replay_list(struct replay *replay, struct replay_edits *versions,
                void (*visit)(void *arg, uint64_t row, const struct block_record *record),
                void *arg)
{
    struct array *array = replay->array;
    struct txn *txn = &replay->txn;

    if (fail_silent_members(replay))
        return -1;
    for (size_t next = 0; array->first_metadev && next < replay->scan.count;) {
        next = begin_txn(replay, next);
        for (unsigned metadev = array->first_metadev; metadev < array->columns && !txn->bytes;
             metadev++)
            check_entry(replay, metadev);
        FOR_EACH_BLOCK (&txn->entries[array->first_metadev], block)
            if (block->column < array->first_metadev)
                edits_note(versions, txn->items[block->item].row, block->column, block->sum);
        for (unsigned i = 0; i < txn->head.count; i++) {
            struct block_record record[MAX_COLUMNS];

            journal_get_item(array->label, txn->bytes, i, &txn->items[i], record);
            visit(arg, txn->items[i].row, record);
        }
        end_txn(txn);
    }
    memset(replay->used, 0, sizeof replay->used);
    edits_sort(versions);
    return fail_silent_members(replay);
}

/* A member that lacked an entry may also lack blocks that no later entry gave it. */
static int heal_row(struct replay *replay, uint64_t row)
{
    struct array *array = replay->array;
    struct record_hold hold = {0};
    struct salvage salvage;
    const struct block_record *record =
        records_hold(&hold, array, row, row + 1) ? NULL : record_of(array, row);

    if (record && row_is_protected(array, record) && !row_is_in_gap(array->label, row)) {
        salvage_begin(&salvage, array, row, record);
        salvage_restore(&salvage);
        for (unsigned c = array->first_metadev; c < array->columns; c++) {
            const struct member *member = member_at(array, row, c);

            if (member_may_write(array, member) && record[c].state == BLOCK_GOOD &&
                salvage.known[c] && !salvage.in_place[c])
                salvage_write(array, salvage_block(&salvage, c), array->label->block_size,
                              member->disk, member_offset(array, member, row),
                              &replay->faults.blocks[member->index]);
        }
        salvage_end(&salvage);
    }
    records_release(&hold);
    return fail_silent_members(replay);
}

struct replay *replay_open(struct array *array)
{
    struct replay *replay = NEW(struct replay, 1);

    replay->array = array;
    scan_journals(&replay->scan, array, replay->read_errors);
    return replay;
}

int replay_run(struct replay *replay, const struct replay_edits *versions)
{
    int result = 0;

    replay->versions = versions;
    for (size_t next = 0; !result && next < replay->scan.count;) {
        next = begin_txn(replay, next);
        result = replay_txn(replay);
        end_txn(&replay->txn);
    }
    for (size_t i = 0; !result && i < replay->scan.row_room; i++)
        if (replay->scan.rows[i].unsure)
            result = heal_row(replay, replay->scan.rows[i].row);
    return result;
}

void replay_close(struct replay *replay)
{
    scan_free(&replay->scan);
    free(replay);
}
