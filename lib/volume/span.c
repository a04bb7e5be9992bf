/* A span's records, room and marks. */
#include "volume/span.h"
#include "array/member.h"
#include "base/parallel.h"
#include "volume/journal.h"

#include <errno.h>

static void get_page(void *arg, unsigned index)
{
    struct span *span = arg;

    span->pages[index] =
        page_get(span->volume, span->first / records_per_page(span->array->label) + index);
}

int span_begin(struct span *span, struct volume *volume, uint64_t first, unsigned count,
               struct slot *slot)
{
    struct array *array = volume->array;
    unsigned per_page = records_per_page(array->label);

    *span = (struct span){.volume = volume,
                          .array = array,
                          .first = first,
                          .count = count,
                          .heals = true,
                          .slot = slot};
    span->page_count = (unsigned)((first + count - 1) / per_page - first / per_page + 1);
    span->pages = must(calloc(1, (span->page_count + count) * sizeof(void *) +
                                     (size_t)count * array->columns * sizeof *span->cells));
    span->records = (struct block_record **)(span->pages + span->page_count);
    span->cells = (struct cell *)(span->records + count);
    if (span->page_count > 2)
        parallel(array->loop, span->page_count, get_page, span);
    else
        for (unsigned i = 0; i < span->page_count; i++)
            get_page(span, i);
    if (array->halted)
        return -EIO;
    for (unsigned i = 0, page = 0, at = first % per_page; i < count; i++, at++) {
        if (at == per_page) {
            at = 0;
            page++;
        }
        span->records[i] = &span->pages[page]->blocks[(size_t)at * array->columns];
    }
    for (unsigned i = 0; slot && i < count; i++)
        for (unsigned c = 0; c < array->columns; c++)
            span_cell(span, i, c)->bytes = span_room(span, c, i);
    return 0;
}

static size_t scratch_bytes(const struct span *span)
{
    return span_places(span->array) * span->count * span->array->label->block_size;
}

void span_end(struct span *span)
{
    for (unsigned i = 0; i < span->page_count; i++)
        if (span->pages[i])
            page_put(span->volume, span->pages[i]);
    if (span->scratch)
        share_give(&span->volume->scratch, span->array->env->scratch, span->scratch,
                   scratch_bytes(span));
    free(span->pages);
}

struct page *span_page(const struct span *span, unsigned i)
{
    unsigned per_page = records_per_page(span->array->label);

    return span->pages[(span->first % per_page + i) / per_page];
}

uint8_t *span_room(struct span *span, unsigned place, unsigned i)
{
    if (!span->slot && !span->scratch)
        span->scratch = share_take(span->array, &span->volume->scratch, span->array->env->scratch,
                                   scratch_bytes(span));
    return (span->slot ? span->slot->memory : span->scratch) +
           ((size_t)place * span->count + i) * span->array->label->block_size;
}

/* A job's span can be longer than a group. */
uint8_t *span_zeros(const struct span *span, unsigned i)
{
    const struct volume *volume = span->volume;

    return volume->zeros + (size_t)(i % volume->group_rows) * span->array->label->block_size;
}

bool span_is_hollow(const struct span *span, unsigned i, unsigned column)
{
    const struct array *array = span->array;
    const struct block_record *record = &span_record(span, i)[column];

    return record->state == BLOCK_UNWRITTEN ||
           (record->state == BLOCK_VOID && record->sum == array->zero_sum) ||
           (column < array->first_home &&
            !member_bytes(array, &array->members[column], span->first + i));
}

/* The mark stays until the block has been read and found right, or has been mended. */
bool span_is_undecided(const struct span *span, unsigned i, unsigned column)
{
    const struct cell *cell = span_cell(span, i, column);

    return cell->undecided || (span_record(span, i)[column].state == BLOCK_UNKNOWN &&
                               (cell->state != CELL_GOOD || cell->absent));
}

static unsigned state_seen(const struct span *span, unsigned i, unsigned column)
{
    const struct cell *cell = span_cell(span, i, column);
    unsigned state = span_record(span, i)[column].state;

    if (state == BLOCK_UNPROTECTED && cell->overdue && column < span->array->k)
        return BLOCK_VOID;
    if (state != BLOCK_GOOD && state != BLOCK_DAMAGED && state != BLOCK_LOST &&
        state != BLOCK_UNKNOWN)
        return state;
    if (span_is_undecided(span, i, column))
        return BLOCK_UNKNOWN;
    if (cell->state == CELL_GOOD)
        return cell->faulty && !cell->healed ? BLOCK_DAMAGED : BLOCK_GOOD;
    if (cell->state == CELL_LACKING && (cell->wanted || cell->faulty) && column < span->array->k)
        return BLOCK_LOST;
    return cell->faulty ? BLOCK_DAMAGED : state;
}

/* By its print, a later start knows a lost block that may hold an edit. */
static uint32_t print_seen(const struct span *span, unsigned i, unsigned column)
{
    const struct cell *cell = span_cell(span, i, column);

    return cell->faulty && (cell->undecided || span->volume->guarded[column].doubted)
               ? print_of(cell->wrong_sum)
               : PRINT_NONE;
}

static bool needs_marks(const struct span *span, unsigned i)
{
    for (unsigned c = 0; c < span->array->columns; c++)
        if (state_seen(span, i, c) != span_record(span, i)[c].state)
            return true;
    return false;
}

int span_mark(struct span *span)
{
    unsigned columns = span->array->columns;
    unsigned count = 0;

    for (unsigned i = 0; i < span->count; i++)
        count += needs_marks(span, i);
    if (!count)
        return 0;

    struct row_update *updates = NEW(struct row_update, count);
    struct block_record *blocks = NEW(struct block_record, (size_t)count * columns);
    uint8_t *nothing[MAX_COLUMNS] = {0};

    for (unsigned i = 0, n = 0; i < span->count; i++) {
        if (!needs_marks(span, i))
            continue;
        updates[n] = (struct row_update){.row = span->first + i,
                                         .page = span_page(span, i),
                                         .blocks = blocks + (size_t)n * columns,
                                         .bytes = nothing};
        for (unsigned c = 0; c < columns; c++) {
            updates[n].blocks[c] = span_record(span, i)[c];
            updates[n].blocks[c].state = state_seen(span, i, c);
            if (c < span->array->first_home && span_record(span, i)[c].state == BLOCK_GOOD &&
                updates[n].blocks[c].state != BLOCK_GOOD)
                updates[n].blocks[c].print = print_seen(span, i, c);
            if (updates[n].blocks[c].state == BLOCK_VOID &&
                span_record(span, i)[c].state != BLOCK_VOID)
                updates[n].blocks[c] =
                    (struct block_record){span->array->zero_sum, PRINT_NONE, BLOCK_VOID};
        }
        n++;
    }

    int result = journal_commit(span->volume, updates, count);

    free(blocks);
    free(updates);
    return result;
}
