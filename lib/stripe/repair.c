#include "stripe/repair.h"

#include "device/run.h"
#include "membership/access.h"
#include "membership/member.h"
#include "membership/quorum.h"

#include <errno.h>

struct repair *repair_new(struct stripe *stripe)
{
    struct repair *repair = NEW(struct repair, 1);

    repair->stripe = stripe;
    repair->array = stripe->array;
    repair->disks = NEW(struct disk *, (size_t)stripe->count * stripe->array->columns);
    repair->blocks = NEW(struct block, stripe->count);
    return repair;
}

void repair_free(struct repair *repair)
{
    free(repair->blocks);
    free(repair->disks);
    free(repair);
}

int repair_finish(struct repair *repair)
{
    int result = !repair->hung                                         ? 0
                 : faults_fail_members(repair->array, &repair->faults) ? -EIO
                                                                       : -EAGAIN;

    repair_free(repair);
    return result;
}

struct block repair_block(const struct repair *repair, unsigned i, unsigned column)
{
    const struct array *array = repair->array;
    uint64_t row = stripe_row(repair->stripe, i);
    const struct member *member = member_at(array, row, column);

    return (struct block){.i = i,
                          .column = column,
                          .cell = stripe_cell(repair->stripe, i, column),
                          .disk = &repair->disks[(size_t)i * array->columns + column],
                          .member = member,
                          .offset = member_offset(array, member, row),
                          .length = member_bytes(array, member, row)};
}

void repair_choose(struct repair *repair, block_test *test)
{
    for (unsigned i = 0; i < repair->stripe->count; i++)
        for (unsigned c = 0; c < repair->array->columns; c++) {
            struct block block = repair_block(repair, i, c);

            if (!block.length || !test(repair, &block))
                continue;
            *block.disk = block.member->disk;
            repair->count++;
        }
}

void repair_wait(struct repair *repair, struct group *group, enum track track)
{
    int64_t began = loop_now(repair->array->loop);

    group_wait(group);
    stripe_spent(repair->stripe, track, began);
}

static void transfer(struct repair *repair, bool writing, int *errors)
{
    const struct array *array = repair->array;
    struct stripe *stripe = repair->stripe;
    struct group group = {.io = &array->env->io};
    struct run run = {.group = &group, .writing = writing};

    for (unsigned c = 0; c < array->columns; c++)
        for (unsigned i = 0; i < stripe->count; i++) {
            if (!repair->disks[(size_t)i * array->columns + c])
                continue;

            struct block block = repair_block(repair, i, c);
            int *error = &errors[block.member->index];

            if (!writing) {
                run_add_on(&run, *block.disk, error, stripe_room(stripe, c, i), block.offset,
                           round_up(block.length, PAGE_BYTES));
            } else if (member_may_write(array, block.member)) {
                /* Only verified bytes are written, or the placeholder of a block that is lost. */
                assert(block_matches(stripe, c, i) ||
                       stripe_record(stripe, i)[c].state == BLOCK_VOID);
                run_add_on(&run, *block.disk, error, block.cell->bytes, block.offset, block.length);
                stripe->written_bytes += block.length;
            } else {
                *error = -EROFS;
            }
        }
    run_end(&run);
    repair_wait(repair, &group, writing ? TRACK_WRITE : TRACK_READ);
}

void repair_write(struct repair *repair)
{
    transfer(repair, true, repair->refused);
    for (unsigned c = 0; c < repair->array->columns; c++)
        repair->hung |= repair->refused[c] == -ETIMEDOUT;
}

void repair_read_all(struct repair *repair, int *errors)
{
    transfer(repair, false, errors);
}

static unsigned list_column(struct repair *repair, unsigned column, block_test *test)
{
    unsigned count = 0;

    for (unsigned i = 0; i < repair->stripe->count; i++) {
        struct block *block = &repair->blocks[count];

        *block = repair_block(repair, i, column);
        if (!*block->disk || (test && !test(repair, block)))
            continue;
        block->found =
            stripe_room(repair->stripe, repair->in_own_room ? column : repair->array->columns, i);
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
        repair->faults.blocks[block->member->index] = block->error;
        repair->hung = true;
    }
}

unsigned repair_read(struct repair *repair, unsigned column, block_test *test)
{
    unsigned count = repair->hung ? 0 : list_column(repair, column, test);
    struct group group = {.io = &repair->array->env->io};
    int error = 0;
    struct run run = {.group = &group};

    if (!count)
        return 0;
    for (struct block *block = repair->blocks; block < repair->blocks + count; block++) {
        run_add_on(&run, *block->disk, &error, block->found, block->offset,
                   round_up(block->length, PAGE_BYTES));
    }
    run_end(&run);
    repair_wait(repair, &group, TRACK_READ);
    for (unsigned n = 0; error && n < count; n++)
        read_alone(repair, &repair->blocks[n]);
    return repair->hung ? 0 : count;
}
