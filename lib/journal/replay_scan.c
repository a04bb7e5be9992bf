#include "journal/replay_scan.h"

#include "journal/journal_entry.h"
#include "layout/geometry.h"

#define SCAN_BYTES MIB
#define GOLDEN_RATIO 0x9e3779b97f4a7c15 /* times 2^64: spreads rows that are evenly spaced */

struct scanner {
    struct journal_scan *scan;
    struct array *array;
    int *errors;
};

bool journal_read(struct array *array, unsigned metadev, uint8_t *bytes, uint64_t offset,
                  size_t length, int *errors)
{
    struct disk *disk = array->members[metadev].metadev;
    int whole = disk_read(disk, bytes, offset, length);

    for (size_t at = 0; whole && at < length && !disk->dead; at += PAGE_BYTES)
        if (disk_read(disk, bytes + at, offset + at, PAGE_BYTES) && !disk->dead)
            memset(bytes + at, 0, PAGE_BYTES);
    if (whole)
        errors[metadev] = whole;
    return !whole || !disk->dead;
}

struct journaled_row *scan_row(const struct journal_scan *scan, uint64_t row)
{
    size_t at = (row * GOLDEN_RATIO >> 32) % scan->row_room;

    while (scan->rows[at].last_txn && scan->rows[at].row != row)
        at = (at + 1) % scan->row_room;
    return &scan->rows[at];
}

static void grow_rows(struct journal_scan *scan)
{
    struct journaled_row *old = scan->rows;
    size_t old_room = scan->row_room;

    scan->row_room = MAX(2 * old_room, 16);
    scan->rows = NEW(struct journaled_row, scan->row_room);
    for (size_t i = 0; i < old_room; i++)
        if (old[i].last_txn)
            *scan_row(scan, old[i].row) = old[i];
    free(old);
}

static void note_row(struct journal_scan *scan, uint64_t row, uint64_t txn)
{
    if (4 * scan->row_count >= 3 * scan->row_room)
        grow_rows(scan);

    struct journaled_row *known = scan_row(scan, row);

    scan->row_count += !known->last_txn;
    *known = (struct journaled_row){.row = row, .last_txn = MAX(known->last_txn, txn)};
}

static void sight(struct scanner *scanner, const uint8_t *bytes, const struct journal_head *head,
                  unsigned metadev, uint64_t offset)
{
    struct journal_scan *scan = scanner->scan;
    const struct label *label = scanner->array->label;
    size_t length = journal_head_bytes(label, head->count);

    for (unsigned i = 0; i < head->count; i++) {
        struct journal_item item;

        journal_get_item(label, bytes, i, &item, NULL);
        note_row(scan, item.row, head->txn);
        for (unsigned c = 0; c < scanner->array->columns; c++)
            if (isset(item.columns, c) && journal_carries(label, metadev, item.row, c))
                length += label->block_size;
    }
    if (length > journal_entry_limit(label))
        return;
    if (scan->count == scan->room) {
        scan->room = 2 * scan->room + 64;
        scan->locations = must(reallocarray(scan->locations, scan->room, sizeof *scan->locations));
    }
    scan->locations[scan->count++] =
        (struct location){head->txn, offset, (uint32_t)length, metadev};
    txn_seen(scanner->array, head->txn);
}

/* Entries are written side by side, so there can be gaps between them: any page may be a head.
 * Returns how far it got, which is short of `length` if a head runs on past that. */
static size_t scan_pages(struct scanner *scanner, unsigned metadev, const uint8_t *bytes,
                         uint64_t offset, size_t length)
{
    const struct label *label = scanner->array->label;

    for (size_t at = 0; at < length; at += PAGE_BYTES) {
        struct journal_head head;

        if (!journal_peek(label, bytes + at, &head) || head.txn <= label->retired)
            continue;
        if (at + journal_head_bytes(label, head.count) > length)
            return MAX(at, PAGE_BYTES);
        if (journal_verify(label, bytes + at, &head))
            sight(scanner, bytes + at, &head, metadev, offset + at);
    }
    return length;
}

static void scan_metadev(void *arg, unsigned metadev)
{
    struct scanner *scanner = arg;
    struct array *array = scanner->array;
    uint64_t end = LOG_OFFSET + array->label->log_bytes;

    if (!array->members[metadev].active)
        return;

    uint8_t *bytes = arena_take_surely(array->env->metadata, SCAN_BYTES);

    for (uint64_t offset = LOG_OFFSET; offset < end;) {
        size_t length = MIN(SCAN_BYTES, end - offset);

        if (!journal_read(array, metadev, bytes, offset, length, scanner->errors))
            break;
        offset += scan_pages(scanner, metadev, bytes, offset, length);
    }
    arena_give(array->env->metadata, bytes, SCAN_BYTES);
}

static int compare_locations(const void *a, const void *b)
{
    const struct location *left = a, *right = b;

    if (left->txn != right->txn)
        return left->txn < right->txn ? -1 : 1;
    if (left->metadev != right->metadev)
        return left->metadev < right->metadev ? -1 : 1;
    return (left->offset > right->offset) - (left->offset < right->offset);
}

void scan_journals(struct journal_scan *scan, struct array *array, int *errors)
{
    parallel(array->loop, array->columns, scan_metadev, &(struct scanner){scan, array, errors});
    if (scan->count)
        qsort(scan->locations, scan->count, sizeof *scan->locations, compare_locations);
}

void scan_free(struct journal_scan *scan)
{
    free(scan->locations);
    free(scan->rows);
}
