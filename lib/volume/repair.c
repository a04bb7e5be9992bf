#include "volume/repair.h"

#include "array/member.h"
#include "array/timing.h"
#include "io/run.h"

#include <errno.h>

struct repair *repair_new(struct span *span)
{
    struct repair *repair = NEW(struct repair, 1);

    repair->span = span;
    repair->array = span->array;
    repair->disks = NEW(struct disk *, (size_t)span->count * span->array->columns);
    repair->blocks = NEW(struct block, span->count);
    return repair;
}

void repair_free(struct repair *repair)
{
    free(repair->blocks);
    free(repair->disks);
    free(repair);
}

struct block repair_block(const struct repair *repair, unsigned i, unsigned column)
{
    const struct array *array = repair->array;
    uint64_t row = repair->span->first + i;
    const struct member *member = member_at(array, row, column);

    return (struct block){.i = i,
                          .column = column,
                          .cell = span_cell(repair->span, i, column),
                          .disk = &repair->disks[(size_t)i * array->columns + column],
                          .member = member,
                          .offset = member_offset(array, member, row),
                          .length = member_bytes(array, member, row)};
}

void repair_choose(struct repair *repair, block_test *test, struct disk *disk)
{
    for (unsigned i = 0; i < repair->span->count; i++)
        for (unsigned c = 0; c < repair->array->columns; c++) {
            struct block block = repair_block(repair, i, c);

            if (!block.length || !test(repair, &block))
                continue;
            *block.disk = disk ?: block.member->disk;
            repair->count++;
        }
}

void repair_wait(struct repair *repair, struct group *group, enum track track)
{
    int64_t began = loop_now(repair->array->loop);

    group_wait(group);
    array_spent(repair->array, repair->span->slot, track, began);
}

void repair_transfer(struct repair *repair, bool writing, int *errors)
{
    struct group group = {.io = &repair->array->env->io};

    for (unsigned c = 0; c < repair->array->columns; c++) {
        struct run run = {.group = &group, .writing = writing};

        for (unsigned i = 0; i < repair->span->count; i++) {
            struct block block = repair_block(repair, i, c);

            if (!*block.disk)
                continue;
            if (run.disk != *block.disk)
                run_end(&run);
            run.disk = *block.disk;
            run.result = &errors[block.member->column];
            run_add(&run, writing ? block.cell->bytes : span_room(repair->span, c, i), block.offset,
                    writing ? block.length : round_up(block.length, PAGE_BYTES));
            repair->span->written_bytes += writing ? block.length : 0;
        }
        run_end(&run);
    }
    repair_wait(repair, &group, writing ? TRACK_WRITE : TRACK_READ);
}

static unsigned list_column(struct repair *repair, unsigned column, block_test *test)
{
    unsigned count = 0;

    for (unsigned i = 0; i < repair->span->count; i++) {
        struct block *block = &repair->blocks[count];

        *block = repair_block(repair, i, column);
        if (!*block->disk || (test && !test(repair, block)))
            continue;
        block->found =
            span_room(repair->span, repair->in_own_room ? column : repair->array->columns, i);
        count++;
    }
    return count;
}

/* After a request for several blocks has failed, this shows which of them cannot be read. */
static void read_alone(struct repair *repair, struct block *block)
{
    block->error =
        disk_read(*block->disk, block->found, block->offset, round_up(block->length, PAGE_BYTES));
    block->found = block->error ? NULL : block->found;
    if (block->error == -ETIMEDOUT) {
        repair->faults.blocks[block->member->column] = block->error;
        repair->hung = true;
    }
}

unsigned repair_read(struct repair *repair, unsigned column, block_test *test)
{
    unsigned count = repair->hung ? 0 : list_column(repair, column, test);
    struct group group = {.io = &repair->array->env->io};
    int error = 0;
    struct run run = {.group = &group, .result = &error};

    if (!count)
        return 0;
    for (struct block *block = repair->blocks; block < repair->blocks + count; block++) {
        if (run.disk != *block->disk)
            run_end(&run);
        run.disk = *block->disk;
        run_add(&run, block->found, block->offset, round_up(block->length, PAGE_BYTES));
    }
    run_end(&run);
    repair_wait(repair, &group, TRACK_READ);
    for (unsigned n = 0; error && n < count; n++)
        read_alone(repair, &repair->blocks[n]);
    return repair->hung ? 0 : count;
}
