/* Before a rebuild overwrites a data member's own disk: saves what may be edits. */
#include "job/overwrite.h"
#include "job/pass.h"
#include "job/steps.h"
#include "membership/member.h"

struct saving {
    struct pass pass;
    const struct member *member;
};

/* A row that parity does not cover is left as it is, unless the file is cut short there. */
static bool is_at_risk(const struct stripe *stripe, const struct member *member, unsigned i)
{
    const struct array *array = stripe->array;
    uint64_t end = member_offset(array, member, stripe_row(stripe, i)) +
                   member_bytes(array, member, stripe_row(stripe, i));

    /* The disk was blank when its rebuild began, so its zeros are no edit. */
    if (member->state == MEMBER_REBUILDING && entry_of(array, member)->flags & ENTRY_GUARDED &&
        stripe_cell(stripe, i, member->index)->presence == PRESENCE_READ &&
        stripe_cell(stripe, i, member->index)->sum == array->zero_sum)
        return false;
    return end > entry_of(array, member)->size ||
           (row_is_protected(array, stripe_record(stripe, i)) &&
            !block_matches(stripe, member->index, i));
}

static int saving_stripe(struct pass *pass, struct stripe *stripe)
{
    const struct member *member = CONTAINER_OF(pass, struct saving, pass)->member;
    struct error error;
    int result = pass_read(pass, stripe, ALSO_NOTHING);

    if (result)
        return result;
    if (!member->readable)
        return job_fail_rebuild(pass->job, member);
    for (unsigned i = 0; i < stripe->count; i++)
        stripe_cell(stripe, i, member->index)->to_write = is_at_risk(stripe, member, i);
    return overwrite_save(pass->job, stripe, member, &error)
               ? job_fail_unsaved(pass->job, member, &error)
               : 0;
}

int save_edits_run(struct job *job, const struct member *member, uint64_t first)
{
    struct array *array = job->array;
    uint64_t extent = member->extent;
    struct saving saving = {.member = member};

    if (member->disk->info.can.resize)
        member_set_extent(array, member, member->disk->info.stamp.size);
    saving.pass = (struct pass){.job = job,
                                .first = first,
                                .end = divide_up(member->extent, array->label->block_size),
                                .visit = saving_stripe,
                                .passes_hole = pass_expects_zeros};
    saving.pass.reads[member->index] = true;
    saved_begin_tentative(array, member, member->extent == extent ? 0 : member->extent);

    int result = pass_run(&saving.pass);

    member_set_extent(array, member, extent);
    if (result)
        saved_discard(array, member);
    else
        saved_confirm(array, member);
    return result;
}
