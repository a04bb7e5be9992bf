#include "ends/copies.h"

#include "ends/slots.h"
#include "membership/member.h"
#include "records/marks.h"
#include "records/records.h"

#include <xxhash.h>

/* To bound the memory: one head and tail for each member of the widest array, at the default block
 * size. */
#define MOST_BLOCKS ((unsigned)(MAX_DATA * ((HEAD_BYTES + TAIL_BYTES) / (64 * KIB) + 1)))
/* A block of the tail is worth as much as one that is this many times as deep in the head. */
#define TAIL_WEIGHT 4

#define NOT_AT_AN_END UINT64_MAX
#define UNLISTED UINT8_MAX /* the depth of a block that is known only from a slot */

/* The rows of a member's bytes from `start` to `end`. */
static struct range rows_of(const struct array *array, uint64_t start, uint64_t end)
{
    uint64_t block = array->label->block_size;

    return (struct range){start / block, start < end ? divide_up(end, block) : 0};
}

static struct range head_rows(const struct array *array, uint64_t start, uint64_t size)
{
    return rows_of(array, start, MIN(size, start + (array->env->tuning.end_bytes ?: HEAD_BYTES)));
}

static struct range tail_rows(const struct array *array, uint64_t size)
{
    return rows_of(array, size - MIN(size, array->env->tuning.end_bytes ?: TAIL_BYTES), size);
}

/* While a sync takes in a member's growth, the records are still of its old tail. */
static struct range synced_tail_rows(const struct array *array, const struct entry *entry)
{
    return tail_rows(array, MIN(entry->synced_size, entry->size));
}

static bool has_row(struct range rows, uint64_t row)
{
    return row >= rows.start && row < rows.end;
}

/* In rows, from the nearest of `starts` before it, or from the member's last row. */
static uint64_t distance_of(const struct array *array, unsigned column, uint64_t row,
                            const uint64_t *starts, unsigned count)
{
    const struct entry *entry = &array->label->entries[column];
    struct range tail = tail_rows(array, entry->size);
    uint64_t distance = NOT_AT_AN_END;

    for (unsigned n = 0; n < count; n++) {
        struct range head = head_rows(array, starts[n], entry->size);

        if (has_row(head, row))
            distance = MIN(distance, row - head.start);
    }
    if (distance != NOT_AT_AN_END || has_row(tail, row) ||
        has_row(synced_tail_rows(array, entry), row))
        distance = MIN(distance, TAIL_WEIGHT * (tail.end - 1 - row));
    return distance;
}

bool is_outer_end_row(const struct array *array, unsigned column, uint64_t row)
{
    return distance_of(array, column, row, &(uint64_t){0}, 1) != NOT_AT_AN_END;
}

uint64_t *copies_place(const struct copies *copies, unsigned n, const struct member *member)
{
    return &copies->places[(size_t)n * copies->array->m + member->index - copies->array->k];
}

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

static int compare_values(const void *left, const void *right)
{
    const struct end_block *a = left, *b = right;

    return ORDER(a->depth, b->depth) ?: ORDER(a->column, b->column) ?: ORDER(a->row, b->row);
}

static int compare_sums(const void *left, const void *right)
{
    const struct end_block *a = left, *b = right;

    return ORDER(a->sum, b->sum) ?: compare_values(a, b);
}

static int compare_indexed(const void *left, const void *right, void *blocks)
{
    const struct end_block *all = blocks;

    return compare_sums(&all[*(const uint32_t *)left], &all[*(const uint32_t *)right]);
}

/* Drops repeats, sorts by value, and cuts the list off. */
static void tidy(struct copies *copies)
{
    unsigned distinct = 0;

    qsort(copies->blocks, copies->count, sizeof *copies->blocks, compare_sums);
    for (unsigned n = 0; n < copies->count; n++)
        if (!distinct || copies->blocks[n].sum != copies->blocks[distinct - 1].sum)
            copies->blocks[distinct++] = copies->blocks[n];
    qsort(copies->blocks, distinct, sizeof *copies->blocks, compare_values);
    copies->count = MIN(distinct, MOST_BLOCKS);
    copies->omitted += distinct - copies->count;
}

struct listing {
    struct copies *copies;
    const struct partitions *partitions; /* by column */
    size_t room;                         /* for blocks */
    bool incomplete;                     /* some member's partitions may be missing from it */
};

static void add_block(struct listing *listing, struct end_block block)
{
    struct copies *copies = listing->copies;

    if (copies->count == listing->room && listing->room > MOST_BLOCKS)
        tidy(copies);
    if (copies->count == listing->room) {
        listing->room = 2 * listing->room + 1;
        copies->blocks = must(reallocarray(copies->blocks, listing->room, sizeof block));
    }
    copies->blocks[copies->count++] = block;
}

/* The block counts as zeros after its first `length` bytes. `bytes` may be NULL. */
static bool read_checked(const struct array *array, uint64_t sum, struct disk *disk,
                         uint64_t offset, size_t length, uint8_t *bytes)
{
    struct arena *arena = array->env->metadata;
    size_t size = array->label->block_size;
    uint8_t *loan = arena_take_surely(arena, size);
    bool right = length && !disk_read(disk, loan, offset, round_up(length, PAGE_BYTES));

    if (right)
        memset(loan + length, 0, size - length);
    right = right && XXH3_64bits(loan, size) == sum;
    if (right && bytes)
        memcpy(bytes, loan, size);
    arena_give(arena, loan, size);
    return right;
}

static bool read_original(const struct array *array, const struct end_block *block, uint8_t *bytes)
{
    const struct member *member = &array->members[block->column];

    return member->readable && member->disk->open &&
           read_checked(array, block->sum, member->disk, member_offset(array, member, block->row),
                        member_bytes(array, member, block->row), bytes);
}

/* Whether a block with a partition table is no longer what its record describes. A volume has
 * compared the ends before it started, and must not wake a disk to do so again. */
static bool is_table_changed(const struct listing *listing, const struct end_block *block,
                             const struct block_record *record)
{
    const struct array *array = listing->copies->array;
    uint64_t size = array->label->block_size;

    if (record->state == BLOCK_VOID || record->state == BLOCK_REWRITTEN ||
        !partitions_depend_on(&listing->partitions[block->column], block->row * size, size))
        return false;
    return array->view->online ? record->state != BLOCK_GOOD : !read_original(array, block, NULL);
}

static void list_row(struct listing *listing, uint64_t row, const struct block_record *records)
{
    const struct array *array = listing->copies->array;

    for (unsigned c = 0; row_is_protected(array, records) && c < array->k; c++) {
        const struct partitions *partitions = &listing->partitions[c];
        uint64_t distance = distance_of(array, c, row, partitions->starts, partitions->count);
        struct end_block block = {records[c].sum, row, (uint8_t)c, 0};

        if (distance == NOT_AT_AN_END || block.sum == array->zero_sum)
            continue;
        while (distance >> block.depth)
            block.depth++;
        add_block(listing, block);
        listing->incomplete = listing->incomplete || is_table_changed(listing, &block, &records[c]);
    }
}

static void add_rows(struct ranges *all, const struct array *array, struct range rows)
{
    ranges_add(all, rows.start, MIN(rows.end, array->label->recorded_rows));
}

/* The members' ends lie mostly in the same rows, so they are listed together. */
static int list_ends(struct listing *listing)
{
    struct array *array = listing->copies->array;
    struct record_hold window = {0};
    struct ranges all = {0};
    int result = 0;

    FOR_EACH_BARE_DATA (array, member) {
        const struct partitions *partitions = &listing->partitions[member->index];
        const struct entry *entry = entry_of(array, member);

        for (unsigned n = 0; n < partitions->count; n++)
            add_rows(&all, array, head_rows(array, partitions->starts[n], entry->size));
        add_rows(&all, array, tail_rows(array, entry->size));
        add_rows(&all, array, synced_tail_rows(array, entry));
        listing->incomplete |= member->state != MEMBER_OK;
    }
    for (unsigned n = 0; n < all.count; n++)
        for (uint64_t row = all.items[n].start; !result && row < all.items[n].end; row++) {
            if (row >= window.end)
                result = records_hold_zone(&window, array, row, all.items[n].end);
            if (!result)
                list_row(listing, row, record_of(array, row));
        }
    records_release(&window);
    ranges_clear(&all);
    return result;
}

/* Lists whatever any metadata device holds. */
static void list_slots(struct listing *listing, struct survey *survey)
{
    struct array *array = survey->array;

    survey_take(survey);
    for (const struct slot_sums *slots = survey->of_parity; slots < survey->of_parity + array->m;
         slots++)
        for (size_t n = 0; n < slots->count; n++)
            if (slots->sums[n] != SLOT_UNREADABLE && slots->sums[n] != array->zero_sum)
                add_block(listing, (struct end_block){.sum = slots->sums[n], .depth = UNLISTED});
}

static struct listing begin_listing(struct copies *copies, struct array *array)
{
    *copies = (struct copies){.array = array, .blocks = NEW(struct end_block, 1)};
    return (struct listing){copies, .room = 1};
}

static void end_listing(struct copies *copies)
{
    tidy(copies);
    copies->places = NEW(uint64_t, (size_t)copies->count * copies->array->m);
    copies->by_sum = NEW(uint32_t, copies->count);
    for (unsigned n = 0; n < copies->count; n++) {
        copies->by_sum[n] = n;
        copies->digest += copies->blocks[n].sum;
    }
    copies->digest = copies->digest ?: 1;
    qsort_r(copies->by_sum, copies->count, sizeof *copies->by_sum, compare_indexed, copies->blocks);
}

int copies_list(struct copies *copies, struct array *array, const struct partitions *partitions)
{
    struct listing listing = begin_listing(copies, array);
    struct survey survey = {.array = array};

    listing.partitions = partitions;

    int result = list_ends(&listing);

    if (!result && listing.incomplete)
        list_slots(&listing, &survey);
    survey_free(&survey);
    end_listing(copies);
    return result;
}

void copies_free(struct copies *copies)
{
    free(copies->blocks);
    free(copies->by_sum);
    free(copies->places);
    *copies = (struct copies){0};
}

struct lookup {
    const struct end_block *blocks;
    uint64_t sum;
};

static int compare_lookup(const void *key, const void *index)
{
    const struct lookup *lookup = key;

    return ORDER(lookup->sum, lookup->blocks[*(const uint32_t *)index].sum);
}

static int index_of(const struct copies *copies, uint64_t sum)
{
    const uint32_t *found = bsearch(&(struct lookup){copies->blocks, sum}, copies->by_sum,
                                    copies->count, sizeof *copies->by_sum, compare_lookup);

    return found ? (int)*found : -1;
}

int copies_find(const struct copies *copies, uint64_t sum)
{
    int n = copies->count ? index_of(copies, sum) : -1;

    if (n >= 0)
        FOR_EACH_PARITY (copies->array, member)
            if (*copies_place(copies, (unsigned)n, member))
                return n;
    return -1;
}

static void take_slots(struct copies *copies, const struct member *member,
                       const struct slot_sums *slots, uint8_t *junk)
{
    for (size_t slot = 0; slot < slots->count; slot++) {
        if (slots->sums[slot] == copies->array->zero_sum)
            continue;

        int n = slots->sums[slot] == SLOT_UNREADABLE ? -1 : index_of(copies, slots->sums[slot]);

        if (n >= 0 && !*copies_place(copies, (unsigned)n, member))
            *copies_place(copies, (unsigned)n, member) =
                slots->area.start + slot * copies->array->label->block_size;
        else if (junk)
            setbit(junk, slot);
    }
}

void copies_scan(struct copies *copies, const struct member *member, struct area area,
                 struct area except, uint8_t *junk)
{
    struct slot_sums slots = slots_read(copies->array, member->metadev, area, except);

    take_slots(copies, member, &slots, junk);
    free(slots.sums);
}

void copies_load(struct copies *copies, struct array *array)
{
    struct listing listing = begin_listing(copies, array);
    struct survey survey = {.array = array};

    list_slots(&listing, &survey);
    end_listing(copies);
    FOR_EACH_PARITY (array, member)
        take_slots(copies, member, &survey.of_parity[member->index - array->k], NULL);
    survey_free(&survey);
}

bool copies_read(struct copies *copies, unsigned n, uint8_t *bytes)
{
    FOR_EACH_PARITY (copies->array, member) {
        uint64_t *place = copies_place(copies, n, member);

        if (*place && read_checked(copies->array, copies->blocks[n].sum, member->metadev, *place,
                                   copies->array->label->block_size, bytes))
            return true;
        *place = 0;
    }
    return false;
}

bool copies_read_original(const struct copies *copies, unsigned n, uint8_t *bytes)
{
    return copies->blocks[n].depth != UNLISTED &&
           read_original(copies->array, &copies->blocks[n], bytes);
}
