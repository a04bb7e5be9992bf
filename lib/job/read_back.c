/* The last step of a rebuild: finds out whether the targets have kept what was written to them. */
#include "job/pass.h"
#include "job/steps.h"
#include "membership/health.h"
#include "policy/snapshot.h"

struct read_back {
    struct pass pass;
    uint64_t written_from;
};

static void check_block(const struct read_back *back, struct stripe *stripe,
                        const struct member *member, unsigned i)
{
    unsigned c = member->index;
    enum verdict verdict = block_verdict(stripe, c, i);

    if (stripe_record(stripe, i)[c].state != BLOCK_GOOD ||
        (verdict != VERDICT_DAMAGE && verdict != VERDICT_UNKNOWN))
        return;
    (verdict == VERDICT_DAMAGE ? stripe->counts->damaged : stripe->counts->unknown)[c]++;
    /* A block device is ours alone while it is open, but a file is not. */
    if (stripe_row(stripe, i) >= back->written_from &&
        !(is_bare_data(stripe->array, member) && member->disk->info.can.keep_mtime))
        member_flag_failing(stripe->array, member, "what a rebuild wrote to it has not lasted");
}

static int read_stripe(struct pass *pass, struct stripe *stripe)
{
    int result = pass_read(pass, stripe, ALSO_NOTHING);

    for (unsigned i = 0; !result && i < stripe->count; i++) {
        struct block_record blocks[MAX_COLUMNS];

        FOR_EACH_MEMBER (stripe->array, member)
            check_block(CONTAINER_OF(pass, struct read_back, pass), stripe, member, i);
        row_marks(stripe, i, OUTLOOK_UNEXAMINED, blocks);
        record_change(stripe->array, stripe_row(stripe, i), blocks);
    }
    return result;
}

int read_back_run(struct job *job, const bool *columns, uint64_t written_from)
{
    const struct array *array = job->array;
    struct read_back back = {.pass = {.job = job,
                                      .end = array->label->recorded_rows,
                                      .narrow = true,
                                      .visit = read_stripe,
                                      .passes_hole = pass_expects_zeros,
                                      .checkpoint = pass_note_nothing},
                             .written_from = written_from};

    memcpy(back.pass.reads, columns, array->columns);
    return memchr(columns, true, array->columns) ? pass_run(&back.pass) : 0;
}
