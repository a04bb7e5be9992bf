#include "array/copies.h"

#include "array/member.h"
#include "array/window.h"
#include "base/parallel.h"

#include <xxhash.h>

#define SCAN_BYTES MAX_BLOCK_SIZE
/* To bound the memory: all the ends of the widest array, at the default block size. */
#define MOST_BLOCKS ((unsigned)(MAX_DATA * ((END_HEAD_BYTES + END_TAIL_BYTES) / (64 * KIB) + 1)))
/* A block of the tail is worth as much as one that is this many times as deep in the head. */
#define TAIL_WEIGHT 4

/* While a sync takes in a member's growth, the records are still of its old tail. */
enum end {
    END_HEAD,
    END_TAIL,
    END_SYNCED_TAIL,
    ENDS,
};

struct rows {
    uint64_t first, end;
};

static struct rows rows_at(const struct array *array, unsigned column, enum end end)
{
    const struct entry *entry = &array->label->entries[column];
    uint64_t size = end == END_SYNCED_TAIL ? MIN(entry->synced_size, entry->size) : entry->size;
    uint64_t usual = end == END_HEAD ? END_HEAD_BYTES : END_TAIL_BYTES;
    uint64_t bytes = MIN(size, array->env->tuning.end_bytes ?: usual);
    uint64_t start = end == END_HEAD ? 0 : size - bytes, block = array->label->block_size;

    return (struct rows){start / block, divide_up(start + bytes, block)};
}

/* The first end that has the row, or ENDS. */
static enum end end_with(const struct array *array, unsigned column, uint64_t row)
{
    enum end end = END_HEAD;

    while (end < ENDS &&
           (row < rows_at(array, column, end).first || row >= rows_at(array, column, end).end))
        end++;
    return end;
}

bool is_end_row(const struct array *array, unsigned column, uint64_t row)
{
    return end_with(array, column, row) != ENDS;
}

struct area copies_area_of(const struct array *array, const struct member *member)
{
    return copy_area(array->label, entry_of(array, member), geometry_rows(array->label),
                     member->home->info.stamp.size);
}

uint64_t *copies_place(const struct copies *copies, unsigned n, const struct member *member)
{
    return &copies->places[(size_t)n * copies->array->m + member->column - copies->array->k];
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
    struct window window;
    size_t room; /* for blocks */
};

static void add_block(struct listing *listing, unsigned column, uint64_t row, uint64_t sum)
{
    struct copies *copies = listing->copies;
    uint64_t distance =
        MIN(row, TAIL_WEIGHT * (rows_at(copies->array, column, END_TAIL).end - 1 - row));
    uint8_t depth = 0;

    while (distance >> depth)
        depth++;
    if (copies->count == listing->room)
        tidy(copies);
    copies->blocks[copies->count++] = (struct end_block){sum, row, (uint8_t)column, depth};
}

/* The heads all lie in the same rows, so they are listed together. */
static int list_rows(struct listing *listing, struct rows rows, enum end end, unsigned from,
                     unsigned to)
{
    struct array *array = listing->copies->array;
    struct window *window = &listing->window;

    rows.end = MIN(rows.end, array->label->recorded_rows);
    for (uint64_t row = rows.first; row < rows.end; row++)
        for (unsigned c = from; c < to; c++) {
            if (end_with(array, c, row) != end)
                continue;
            if ((row < window->first || row >= window->end) &&
                window_load(window, array, row, rows.end))
                return -1;

            const struct block_record *blocks = window_row(window, row);

            if (row_is_protected(array, blocks) && blocks[c].sum != array->zero_sum)
                add_block(listing, c, row, blocks[c].sum);
        }
    return 0;
}

int copies_list(struct copies *copies, struct array *array)
{
    struct listing listing = {.copies = copies};
    struct rows heads = {0};

    for (unsigned c = 0; c < array->k; c++) {
        heads.end = MAX(heads.end, rows_at(array, c, END_HEAD).end);
        for (enum end end = END_HEAD; end < ENDS; end++)
            listing.room += rows_at(array, c, end).end - rows_at(array, c, end).first;
    }
    listing.room = MIN(listing.room, MOST_BLOCKS + MOST_BLOCKS / 2);
    *copies = (struct copies){.array = array, .blocks = NEW(struct end_block, listing.room)};

    int result = list_rows(&listing, heads, END_HEAD, 0, array->k);

    for (unsigned c = 0; c < array->k; c++)
        for (enum end end = END_TAIL; !result && end < ENDS; end++)
            result = list_rows(&listing, rows_at(array, c, end), end, c, c + 1);
    window_free(&listing.window);
    tidy(copies);
    copies->places = NEW(uint64_t, (size_t)copies->count * array->m);
    copies->by_sum = NEW(uint32_t, copies->count);
    for (unsigned n = 0; n < copies->count; n++) {
        copies->by_sum[n] = n;
        copies->digest += copies->blocks[n].sum;
    }
    copies->digest = copies->digest ?: 1;
    qsort_r(copies->by_sum, copies->count, sizeof *copies->by_sum, compare_indexed, copies->blocks);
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

/* Returns false if the slot is junk. */
static bool take_slot(struct copies *copies, const struct member *member, uint64_t offset,
                      const uint8_t *bytes)
{
    size_t size = copies->array->label->block_size;

    if (is_all_zeros(bytes, size))
        return true;

    int n = index_of(copies, XXH3_64bits(bytes, size));

    if (n < 0 || *copies_place(copies, (unsigned)n, member))
        return false;
    *copies_place(copies, (unsigned)n, member) = offset;
    return true;
}

void copies_scan(struct copies *copies, const struct member *member, struct area area,
                 struct area except, uint8_t *junk)
{
    struct array *array = copies->array;
    size_t size = array->label->block_size;

    for (uint64_t first = area.start, length; first < area.end; first += length) {
        length = MIN(area.end - first, SCAN_BYTES);
        if (area_holds(except, first) && area_holds(except, first + length - 1))
            continue;

        uint8_t *bytes = arena_take_surely(array->env->metadata, length);
        bool whole = !disk_read(member->home, bytes, first, length);

        for (uint64_t at = 0; at < length; at += size) {
            if (area_holds(except, first + at))
                continue;

            bool sound = (whole || !disk_read(member->home, bytes + at, first + at, size)) &&
                         take_slot(copies, member, first + at, bytes + at);

            if (!sound && junk)
                setbit(junk, (first + at - area.start) / size);
        }
        arena_give(array->env->metadata, bytes, length);
        if (!whole && !disk_answers(array, member->home))
            return;
    }
}

/* A stale home will do, since every copy is checked. */
static void scan_home(void *arg, unsigned parity)
{
    struct copies *copies = arg;
    const struct member *member = &copies->array->members[copies->array->k + parity];

    if (member->labelled && member->home->open)
        copies_scan(copies, member, copies_area_of(copies->array, member), (struct area){0}, NULL);
}

int copies_load(struct copies *copies, struct array *array)
{
    if (copies_list(copies, array))
        return -1;
    parallel(array->loop, array->m, scan_home, copies);
    return 0;
}

/* The block counts as zeros after its first `length` bytes. */
static bool read_checked(const struct copies *copies, unsigned n, struct disk *disk,
                         uint64_t offset, size_t length, uint8_t *bytes)
{
    struct arena *arena = copies->array->env->metadata;
    size_t size = copies->array->label->block_size;
    uint8_t *loan = arena_take_surely(arena, size);
    bool right = length && !disk_read(disk, loan, offset, round_up(length, PAGE_BYTES));

    if (right)
        memset(loan + length, 0, size - length);
    right = right && XXH3_64bits(loan, size) == copies->blocks[n].sum;
    if (right)
        memcpy(bytes, loan, size);
    arena_give(arena, loan, size);
    return right;
}

bool copies_read(struct copies *copies, unsigned n, uint8_t *bytes)
{
    FOR_EACH_PARITY (copies->array, member) {
        uint64_t *place = copies_place(copies, n, member);

        if (*place &&
            read_checked(copies, n, member->home, *place, copies->array->label->block_size, bytes))
            return true;
        *place = 0;
    }
    return false;
}

bool copies_read_original(const struct copies *copies, unsigned n, uint8_t *bytes)
{
    const struct array *array = copies->array;
    const struct member *member = &array->members[copies->blocks[n].column];
    uint64_t row = copies->blocks[n].row;

    return member->readable && member->disk->open &&
           read_checked(copies, n, member->disk, member_offset(array, member, row),
                        member_bytes(array, member, row), bytes);
}
