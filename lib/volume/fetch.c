/* Reading blocks: each is checked, and what is wrong or absent is restored and written back. */
#include "array/health.h"
#include "array/marks.h"
#include "array/member.h"
#include "array/timing.h"
#include "io/run.h"
#include "volume/cook.h"
#include "volume/doubt.h"
#include "volume/heal.h"

#include <errno.h>

struct fetch {
    struct cook cook;
    struct span *span;
    struct array *array;
    bool *troubled;   /* by row, or NULL: all of it is needed */
    unsigned shunned; /* a column that restoring must not use */
    bool mismatch;
};

static struct fetch *fetch_of(struct cook *cook)
{
    return CONTAINER_OF(cook, struct fetch, cook);
}

static bool is_protected(const struct span *span, unsigned i)
{
    return row_is_protected(span->array, span_record(span, i));
}

static void make_zeros(struct span *span, unsigned i, struct cell *cell)
{
    size_t size = span->array->label->block_size;

    if (cell->bytes)
        memset(cell->bytes, 0, size);
    else
        cell->bytes = span_zeros(span, i);
    cell->state = CELL_GOOD;
}

/* With no checksum to go by, only a member that has had the block all along is believed. */
static bool may_read(const struct span *span, unsigned i, unsigned column)
{
    const struct member *member = member_at(span->array, span->first + i, column);

    if (!member->serving || span_cell(span, i, column)->overdue)
        return false;
    return is_protected(span, i) ||
           (column < span->array->k && span_record(span, i)[column].state == BLOCK_UNPROTECTED &&
            !(entry_of(span->array, member)->flags & ENTRY_REPLACED));
}

/* Settles the cells that need no reading, and gives the others room. Returns how many those are. */
static unsigned choose_reads(struct fetch *fetch)
{
    struct span *span = fetch->span;
    unsigned reads = 0;

    for (unsigned i = 0; i < span->count; i++)
        for (unsigned c = 0; c < fetch->array->columns; c++) {
            struct cell *cell = span_cell(span, i, c);

            if (cell->state != CELL_UNREAD ||
                !(cell->wanted || (fetch->troubled && fetch->troubled[i])))
                continue;
            if (span_is_hollow(span, i, c)) {
                make_zeros(span, i, cell);
                continue;
            }
            if (!cell->bytes)
                cell->bytes = span_room(span, c, i);
            cell->state = may_read(span, i, c) ? CELL_READ : CELL_LACKING;
            cell->absent = !member_at(fetch->array, span->first + i, c)->serving;
            cell->faulty = cell->overdue && is_protected(span, i);
            reads += cell->state == CELL_READ;
        }
    return reads;
}

/* Marks the rows that lack a wanted block. Returns whether any of them is new. */
static bool find_trouble(struct fetch *fetch)
{
    const struct span *span = fetch->span;
    bool found = false;

    for (unsigned i = 0; i < span->count; i++)
        for (unsigned c = 0; c < fetch->array->columns; c++) {
            const struct cell *cell = span_cell(span, i, c);

            if (!cell->wanted || cell->state != CELL_LACKING || !is_protected(span, i))
                continue;
            if (!fetch->troubled)
                fetch->troubled = NEW(bool, span->count);
            found |= !fetch->troubled[i];
            fetch->troubled[i] = true;
        }
    return found;
}

/* Reads the cells that are marked as read. */
static void transfer(struct span *span, int *errors)
{
    struct array *array = span->array;
    struct group group = {.io = &array->env->io};

    for (unsigned c = 0; c < array->columns; c++) {
        struct run run = {.group = &group};

        for (unsigned i = 0; i < span->count; i++) {
            struct cell *cell = span_cell(span, i, c);

            if (cell->state != CELL_READ)
                continue;

            const struct member *member = member_at(array, span->first + i, c);
            uint64_t bytes = member_bytes(array, member, span->first + i);

            if (run.disk != member->disk)
                run_end(&run);
            run.disk = member->disk;
            run.result = &errors[member->column];
            run_add(&run, cell->bytes, member_offset(array, member, span->first + i),
                    round_up(bytes, PAGE_BYTES));
            span->read_bytes += bytes;
        }
        run_end(&run);
    }

    int64_t began = loop_now(array->loop);

    group_wait(&group);
    array_spent(span->array, span->slot, TRACK_READ, began);
}

static void finish_read(struct span *span, unsigned i, unsigned column, bool again)
{
    const struct array *array = span->array;
    const struct member *member = member_at(array, span->first + i, column);
    struct cell *cell = span_cell(span, i, column);
    uint64_t bytes = member_bytes(array, member, span->first + i);

    if (again && (!member->serving || disk_read(member->disk, cell->bytes,
                                                member_offset(array, member, span->first + i),
                                                round_up(bytes, PAGE_BYTES)))) {
        cell->state = CELL_LACKING;
        cell->faulty = cell->unreadable = member->serving;
        cell->absent = !member->serving;
        return;
    }
    memset(cell->bytes + bytes, 0, array->label->block_size - bytes);
    if (!is_protected(span, i))
        cell->state = CELL_GOOD;
}

/* Fails the members that have hung or answer nothing. */
static int drop_dead(struct array *array, const int *errors)
{
    struct faults faults = {0};
    bool hung = false;

    FOR_EACH_MEMBER (array, member) {
        if (!errors[member->column])
            continue;
        hung |= errors[member->column] == -ETIMEDOUT || member->disk->dead;
        if (member->serving && !disk_answers(array, member->disk))
            faults.blocks[member->column] = errors[member->column];
    }
    if (faults_settle(array, &faults))
        return -EIO;
    return hung ? -EAGAIN : 0;
}

/* An error counts even if the second try succeeded. A block that is already marked does not. */
static void count_errors(struct span *span, const int *errors)
{
    struct array *array = span->array;
    bool counted[MAX_COLUMNS] = {0};

    for (unsigned i = 0; i < span->count; i++)
        for (unsigned c = 0; c < array->columns; c++) {
            const struct member *member = member_at(array, span->first + i, c);
            struct cell *cell = span_cell(span, i, c);

            if (cell->unreadable && member->serving && span_record(span, i)[c].state == BLOCK_GOOD)
                member_note_read_error(array, member);
            counted[member->column] |= cell->unreadable;
            cell->unreadable = false;
        }
    FOR_EACH_MEMBER (array, member)
        if (errors[member->column] && member->serving && !counted[member->column])
            member_note_read_error(array, member);
}

static int read_cells(struct span *span)
{
    struct array *array = span->array;
    int errors[MAX_COLUMNS] = {0};
    bool any = false;

    transfer(span, errors);
    for (unsigned c = 0; c < array->columns; c++)
        any |= errors[c] != 0;

    int result = any ? drop_dead(array, errors) : 0;

    for (unsigned i = 0; !result && i < span->count; i++)
        for (unsigned c = 0; c < array->columns; c++)
            if (span_cell(span, i, c)->state == CELL_READ)
                finish_read(span, i, c,
                            any && errors[geometry_member(array->label, span->first + i, c)]);
    if (any && !result)
        result = drop_dead(array, errors);
    if (any && !result)
        count_errors(span, errors);
    return result;
}

static void plan_check(struct cook *cook, unsigned i, struct recipe *recipe)
{
    const struct fetch *fetch = fetch_of(cook);

    for (unsigned c = 0; c < fetch->array->columns; c++)
        if (span_cell(fetch->span, i, c)->state == CELL_READ)
            recipe_input(recipe, c, span_cell(fetch->span, i, c)->bytes);
}

/* A device's word is enough for a match, but only the CPU's for a mismatch. */
static void checked(struct cook *cook, unsigned i, const struct recipe *recipe,
                    const uint64_t *sums)
{
    struct fetch *fetch = fetch_of(cook);

    for (unsigned n = 0; n < recipe->inputs; n++) {
        struct cell *cell = span_cell(fetch->span, i, recipe->from[n]);
        bool right = sums[n] == span_record(fetch->span, i)[recipe->from[n]].sum;

        fetch->mismatch |= !right;
        if (right || cook->device == DEVICE_NEVER) {
            cell->state = right ? CELL_GOOD : CELL_LACKING;
            cell->faulty = !right;
            cell->wrong_sum = sums[n];
        }
    }
}

static int gather(struct fetch *fetch)
{
    struct span *span = fetch->span;
    unsigned reads = choose_reads(fetch);

    /* Where a block is known to be absent, the rest of its row is read in the same go. A member
     * that fails while this waits for room is still read, and its blocks are checked as ever. */
    if (find_trouble(fetch))
        reads += choose_reads(fetch);
    if (!reads)
        return 0;

    int result = read_cells(span);

    fetch->cook = (struct cook){
        .plan = plan_check, .done = checked, .device = span->slot ? DEVICE_SAMPLED : DEVICE_NEVER};
    fetch->mismatch = false;
    if (!result)
        result = span_cook(span, &fetch->cook);
    if (result || !fetch->mismatch || fetch->cook.device == DEVICE_NEVER)
        return result;
    fetch->cook.device = DEVICE_NEVER;
    return span_cook(span, &fetch->cook);
}

static void plan_restore(struct cook *cook, unsigned i, struct recipe *recipe)
{
    const struct fetch *fetch = fetch_of(cook);
    const struct array *array = fetch->array;
    unsigned good = 0;

    for (unsigned c = 0; fetch->troubled[i] && c < array->columns; c++)
        good += c != fetch->shunned && span_cell(fetch->span, i, c)->state == CELL_GOOD;
    for (unsigned c = 0; good >= array->k && c < array->columns; c++) {
        struct cell *cell = span_cell(fetch->span, i, c);

        if (cell->state == CELL_GOOD && c != fetch->shunned && recipe->inputs < array->k)
            recipe_input(recipe, c, cell->bytes);
        else if (cell->state == CELL_LACKING && (cell->wanted || cell->faulty))
            recipe_output(recipe, c, cell->bytes);
    }
    if (!recipe->outputs)
        recipe->inputs = 0;
}

static void restored(struct cook *cook, unsigned i, const struct recipe *recipe,
                     const uint64_t *sums)
{
    struct fetch *fetch = fetch_of(cook);

    for (unsigned n = 0; n < recipe->outputs; n++)
        if (sums[recipe->inputs + n] == span_record(fetch->span, i)[recipe->to[n]].sum)
            span_cell(fetch->span, i, recipe->to[n])->state = CELL_GOOD;
        else
            fetch->mismatch = true;
}

/* Parity that was miscalculated matches its own checksum, so each is left out in turn. */
static int restore(struct fetch *fetch)
{
    struct span *span = fetch->span;
    const struct array *array = fetch->array;

    for (unsigned i = 0; i < span->count; i++)
        for (unsigned c = 0; fetch->troubled[i] && c < array->columns; c++)
            if (span_cell(span, i, c)->state == CELL_LACKING &&
                span_record(span, i)[c].sum == array->zero_sum)
                make_zeros(span, i, span_cell(span, i, c));
    fetch->cook = (struct cook){.plan = plan_restore,
                                .done = restored,
                                .device = span->slot ? DEVICE_CHECKED : DEVICE_NEVER};
    fetch->mismatch = false;
    fetch->shunned = array->columns;

    int result = span_cook(span, &fetch->cook);

    for (fetch->shunned = array->k; !result && fetch->mismatch && fetch->shunned < array->columns;
         fetch->shunned++)
        result = span_cook(span, &fetch->cook);
    return result;
}

/* A row's batch also moves when only its marks do, so a block that is overdue may yet be right. */
static bool recall_overdue(struct fetch *fetch)
{
    struct span *span = fetch->span;
    bool any = false;

    for (unsigned i = 0; i < span->count; i++)
        for (unsigned c = 0; fetch->troubled[i] && c < fetch->array->columns; c++) {
            struct cell *cell = span_cell(span, i, c);

            if (!cell->overdue || cell->state != CELL_LACKING)
                continue;
            cell->overdue = false;
            cell->state = CELL_UNREAD;
            any = true;
        }
    return any;
}

int span_fetch(struct span *span)
{
    struct fetch fetch = {.span = span, .array = span->array};
    int result = gather(&fetch);

    if (!result)
        find_trouble(&fetch);
    if (!result && fetch.troubled) {
        do {
            result = gather(&fetch);
            if (!result)
                result = restore(&fetch);
        } while (!result && recall_overdue(&fetch));
        if (!result && !is_striped(span->array))
            result = span_find_edits(span);
        if (!result && span->heals)
            result = span_heal(span);
        if (!result && !span->scrubs)
            span_suspect(span);
    }
    free(fetch.troubled);
    return result ? result : span->array->halted ? -EIO : 0;
}
