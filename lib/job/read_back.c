#include "job/read_back.h"

#include "array/health.h"
#include "job/pass.h"
#include "job/row.h"

struct read_back {
    struct pass pass;
    uint64_t written_from;
};

static void check_block(const struct read_back *back, struct batch *batch,
                        const struct member *member, unsigned i)
{
    unsigned c = member->column;
    enum verdict verdict = block_verdict(batch, c, i);

    if (batch_record(batch, i)[c].state != BLOCK_GOOD ||
        (verdict != VERDICT_DAMAGE && verdict != VERDICT_UNKNOWN))
        return;
    (verdict == VERDICT_DAMAGE ? batch->counts.damaged : batch->counts.unknown)[c]++;
    /* A block device is ours alone while it is open, but a file is not. */
    if (batch->rows[i] >= back->written_from &&
        !(is_data(batch->array, member) && member->disk->info.is_file))
        member_flag_failing(batch->array, member, "what a rebuild wrote to it has not lasted");
}

static int read_batch(struct pass *pass, struct batch *batch)
{
    struct plan plan = {0};
    int result = pass_read(pass, batch, &plan) ?: batch_compute(batch, &plan);

    for (unsigned i = 0; !result && i < batch->count; i++) {
        struct block_record blocks[MAX_COLUMNS];

        FOR_EACH_MEMBER (batch->array, member)
            check_block(CONTAINER_OF(pass, struct read_back, pass), batch, member, i);
        row_marks(batch, i, OUTLOOK_UNEXAMINED, blocks);
        row_update(batch, i, blocks);
    }
    return result;
}

/* The targets are whole by now, so only the marks have to be kept. */
static void checkpoint(struct pass *pass, uint64_t row)
{
    (void)pass;
    (void)row;
}

int read_back_run(struct job *job, const bool *columns, uint64_t written_from)
{
    const struct array *array = job->array;
    struct read_back back = {.pass = {.job = job,
                                      .end = array->label->recorded_rows,
                                      .narrow = true,
                                      .run = read_batch,
                                      .passes_hole = pass_expects_zeros,
                                      .checkpoint = checkpoint},
                             .written_from = written_from};

    memcpy(back.pass.reads, columns, array->columns);
    return memchr(columns, true, array->columns) ? pass_run(&back.pass) : 0;
}
