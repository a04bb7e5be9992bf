/* A span's records, room and computing. */
#include "volume/span.h"
#include "array/member.h"
#include "array/timing.h"
#include "array/window.h"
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
        arena_give(span->array->env->scratch, span->scratch, scratch_bytes(span));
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
        span->scratch = arena_take_surely(span->array->env->scratch, scratch_bytes(span));
    return (span->slot ? span->slot->memory : span->scratch) +
           ((size_t)place * span->count + i) * span->array->label->block_size;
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

void recipe_input(struct recipe *recipe, unsigned column, const uint8_t *bytes)
{
    recipe->from[recipe->inputs] = (uint8_t)column;
    recipe->input[recipe->inputs++] = bytes;
}

void recipe_output(struct recipe *recipe, unsigned column, uint8_t *bytes)
{
    recipe->to[recipe->outputs] = (uint8_t)column;
    recipe->output[recipe->outputs++] = bytes;
}

static void plan_row(struct cook *cook, unsigned i, struct recipe *recipe)
{
    recipe->inputs = recipe->outputs = recipe->kind = 0;
    cook->plan(cook, i, recipe);
}

static bool continues(const struct recipe *first, const struct recipe *next, size_t distance)
{
    bool alike = next->inputs == first->inputs && next->outputs == first->outputs &&
                 next->kind == first->kind;

    for (unsigned n = 0; alike && n < first->inputs; n++)
        alike = next->from[n] == first->from[n] && next->input[n] == first->input[n] + distance;
    for (unsigned n = 0; alike && n < first->outputs; n++)
        alike = next->to[n] == first->to[n] && next->output[n] == first->output[n] + distance;
    return alike;
}

static int compute(struct span *span, const struct cook *cook, struct work *work)
{
    struct compute *engines = span->array->env->compute;

    if (cook->device == DEVICE_SAMPLED && span->slot && work->rows == span->count)
        return compute_run(engines, span->slot, work);
    if (cook->device == DEVICE_CHECKED)
        return compute_offer(engines, span->slot, work);
    compute_run_on_cpu(engines, work);
    return 0;
}

static int cook_rows(struct span *span, struct cook *cook, unsigned first, unsigned rows,
                     const struct recipe *recipe)
{
    uint64_t sums[MAX_COLUMNS + MAX_PARITY];
    struct work work;

    work_begin(&work, span->array->label->block_size, rows, cook->sums_only);
    work.inputs = recipe->inputs;
    work.outputs = recipe->outputs;
    work.sources = recipe->outputs ? recipe->inputs : 0;
    work.sums = rows == 1 ? sums : NEW(uint64_t, work_columns(&work) * rows);
    memcpy(work.input, recipe->input, recipe->inputs * sizeof *work.input);
    memcpy(work.output, recipe->output, recipe->outputs * sizeof *work.output);
    if (recipe->outputs && cook->matrix)
        cook->matrix(cook, recipe, work.matrix);
    else if (recipe->outputs)
        matrix_decode(recipe->inputs, recipe->from, recipe->to, recipe->outputs, work.matrix);

    int64_t began = loop_now(span->array->loop);
    int result = compute(span, cook, &work);

    array_spent(span->array, NULL, TRACK_COMPUTE, began);
    for (unsigned i = 0; !result && i < rows; i++) {
        for (size_t c = 0; rows > 1 && c < work_columns(&work); c++)
            sums[c] = work.sums[c * rows + i];
        cook->done(cook, first + i, recipe, sums);
    }
    if (rows > 1)
        free(work.sums);
    return result;
}

int span_cook(struct span *span, struct cook *cook)
{
    struct recipe first, next;
    int result = 0;

    for (unsigned i = 0, rows; !result && i < span->count; i += rows) {
        plan_row(cook, i, &first);
        for (rows = 1; first.inputs && i + rows < span->count; rows++) {
            plan_row(cook, i + rows, &next);
            if (!continues(&first, &next, (size_t)rows * span->array->label->block_size))
                break;
        }
        if (first.inputs)
            result = cook_rows(span, cook, i, rows, &first);
    }
    return result;
}

static unsigned state_seen(const struct span *span, unsigned i, unsigned column)
{
    const struct cell *cell = span_cell(span, i, column);
    unsigned state = span_record(span, i)[column].state;

    if (state == BLOCK_UNPROTECTED && cell->overdue && column < span->array->k)
        return BLOCK_VOID;
    if (state != BLOCK_GOOD && state != BLOCK_DAMAGED && state != BLOCK_LOST)
        return state;
    if (cell->state == CELL_GOOD)
        return cell->faulty && !cell->healed ? BLOCK_DAMAGED : BLOCK_GOOD;
    if (cell->state == CELL_LACKING && (cell->wanted || cell->faulty) && column < span->array->k)
        return BLOCK_LOST;
    return cell->faulty ? BLOCK_DAMAGED : state;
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
