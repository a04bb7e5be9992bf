#include "job/salvage.h"

#include "array/member.h"
#include "job/overwrite.h"
#include "job/pass.h"
#include "job/row.h"

struct salvage {
    struct pass pass;
    struct member *member;
};

/* A row that parity does not cover is left as it is, unless the file is cut short there. */
static bool is_at_risk(const struct batch *batch, const struct member *member, unsigned i)
{
    const struct array *array = batch->array;
    uint64_t end =
        member_offset(array, member, batch->rows[i]) + member_bytes(array, member, batch->rows[i]);

    /* The disk was blank when its rebuild began, so its zeros are no edit. */
    if (member->state == MEMBER_REBUILDING && entry_of(array, member)->flags & ENTRY_GUARDED &&
        batch_block(batch, member->column, i)->presence == PRESENCE_READ &&
        batch_block(batch, member->column, i)->sum == array->zero_sum)
        return false;
    return end > entry_of(array, member)->size ||
           (row_is_protected(array, batch_record(batch, i)) &&
            !block_matches(batch, member->column, i));
}

static int salvage_batch(struct pass *pass, struct batch *batch)
{
    struct member *member = CONTAINER_OF(pass, struct salvage, pass)->member;
    struct plan plan = {0};
    struct error error;
    int result = pass_read(pass, batch, &plan) ?: batch_compute(batch, &plan);

    if (result)
        return result;
    if (!member->readable)
        return job_fail_rebuild(pass->job, member);
    for (unsigned i = 0; i < batch->count; i++)
        batch_block(batch, member->column, i)->to_write = is_at_risk(batch, member, i);
    return overwrite_save(batch, member, &error) ? job_fail_unsaved(pass->job, member, &error) : 0;
}

int salvage_run(struct job *job, struct member *member, uint64_t first)
{
    struct array *array = job->array;
    uint64_t extent = member->extent;
    struct salvage salvage = {.member = member};

    if (member->disk->info.is_file)
        member->extent = member->disk->info.stamp.size;
    salvage.pass = (struct pass){.job = job,
                                 .first = first,
                                 .end = divide_up(member->extent, array->label->block_size),
                                 .run = salvage_batch,
                                 .passes_hole = pass_expects_zeros};
    salvage.pass.reads[member->column] = true;
    saved_begin_tentative(array, member, member->extent == extent ? 0 : member->extent);

    int result = pass_run(&salvage.pass);

    member->extent = extent;
    if (result)
        saved_discard(array, member);
    else
        saved_confirm(array, member);
    return result;
}
