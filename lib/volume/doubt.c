#include "volume/doubt.h"

#include "array/member.h"
#include "volume/ends.h"
#include "volume/repair.h"

#include <errno.h>

/* A mount through the export begins by reading what a direct mount has changed, wherever that lies.
 * A row that has been written since the start, or was compared then, went wrong in service. */
static bool is_among_first_reads(const struct repair *repair, const struct block *block)
{
    const struct span *span = repair->span;
    uint64_t row = span->first + block->i;

    return !span->slot && span->volume->guarded[block->column].first_reads &&
           !row_is_at_end_of(repair->array, block->member, row) &&
           page_batch(span->volume, span_page(span, block->i), row) <= span->volume->first_batch;
}

static bool is_in_doubt(const struct repair *repair, const struct block *block)
{
    return is_data(repair->array, block->member) && block->member->state == MEMBER_OK &&
           block->cell->state == CELL_GOOD && block->cell->faulty && !block->cell->healed &&
           span_record(repair->span, block->i)[block->column].state != BLOCK_DAMAGED &&
           (repair->span->volume->guarded[block->column].doubted ||
            is_among_first_reads(repair, block));
}

static void hold(struct volume *volume, const struct block *block, uint64_t row)
{
    volume->guarded[block->column].doubted = true;
    volume->started = false;
    volume->held = true;
    volume->edit = (struct edited_block){row, block->cell->wrong_sum, block->column};
    /* A job that ends for this gives it as the cause. */
    error_fail(&volume->array->fault,
               "%s seems to have been written to directly; gpuraid status %s says what to do",
               block->member->name, volume->array->word);
}

static void judge_block(struct span *span, const struct block *block)
{
    struct guarded *guarded = &span->volume->guarded[block->column];
    uint64_t row = span->first + block->i;

    if (block->found && !is_all_zeros(block->found, block->length) &&
        !is_dropped_write(&span_record(span, block->i)[block->column], block->cell->wrong_sum) &&
        !differs_like_rot(block->found, block->cell->bytes, block->length))
        hold(span->volume, block, row);
    else if (row == guarded->doubted_row && !span->volume->held)
        guarded->doubted = false;
}

int span_find_edit(struct span *span)
{
    struct repair *repair = repair_new(span);

    repair_choose(repair, is_in_doubt, NULL);
    for (unsigned c = 0; repair->count && c < span->array->first_home; c++) {
        unsigned count = repair_read(repair, c, NULL);

        for (unsigned n = 0; n < count; n++)
            judge_block(span, &repair->blocks[n]);
    }

    int result = span->volume->held ? -EIO : 0;

    if (repair->hung)
        result = faults_settle(span->array, &repair->faults) ? -EIO : -EAGAIN;
    repair_free(repair);
    return result;
}
