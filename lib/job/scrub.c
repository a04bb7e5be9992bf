#include "job/scrub.h"

#include "array/health.h"
#include "array/identify.h"
#include "array/member.h"
#include "array/seen.h"
#include "job/mend.h"
#include "job/pass.h"
#include "job/row.h"
#include "job/writers.h"

#include <inttypes.h>

struct check {
    struct pass pass;
    uint64_t bad_copies[MAX_PARITY];
    uint64_t unrecorded;
};

static struct check *check_of(struct pass *pass)
{
    return CONTAINER_OF(pass, struct check, pass);
}

/* Parity that was miscalculated matches its checksum, so it shows only against the data. Setting
 * the checksum right turns it into plain damage. */
static int check_parity(struct batch *batch, unsigned i)
{
    const struct array *array = batch->array;
    struct block_record *blocks = batch_record(batch, i);
    uint64_t made[MAX_PARITY];
    bool agrees = true;

    for (unsigned c = 0; c < array->k; c++)
        if (!block_matches(batch, c, i))
            return 0;
    for (unsigned r = 0; r < array->m; r++) {
        made[r] = batch_block(batch, array->k + r, i)->made;
        agrees &= made[r] == blocks[array->k + r].sum;
    }
    if (agrees)
        return 0;
    row_encode(batch, i);
    for (unsigned r = 0; r < array->m; r++)
        if (made[r] != batch_block(batch, array->k + r, i)->made)
            return batch_accuse(batch, "it computed parity that the CPU does not confirm");
    for (unsigned r = 0; r < array->m; r++)
        blocks[array->k + r].sum = made[r];
    window_touch(batch->window, batch->rows[i]);
    return 0;
}

static int check_batch(struct pass *pass, struct batch *batch)
{
    const struct array *array = batch->array;
    struct plan plan = {.sums_only = true};
    int result = job_refuse_absences(pass->job) ?: pass_read(pass, batch, &plan);

    if (result)
        return result;
    if (plan.inputs >= array->k && plan.input[array->k - 1] == array->k - 1)
        FOR_EACH_PARITY (array, member)
            plan_add_output(&plan, array, member->column);
    result = batch_compute(batch, &plan);
    for (unsigned i = 0; !result && plan.outputs && i < batch->count; i++)
        result = check_parity(batch, i);
    for (unsigned i = 0; !result && i < batch->count; i++)
        row_find_copies(batch, i);
    for (unsigned i = 0; !result && i < batch->count; i++) {
        struct block_record blocks[MAX_COLUMNS];
        enum outlook outlook = row_outlook(batch, i);

        row_count(batch, i);
        row_marks(batch, i, outlook, blocks);
        row_update(batch, i, blocks);
        if (outlook == OUTLOOK_LOST)
            row_list_lost(batch, i);
    }
    return result;
}

static void check_records(struct pass *pass)
{
    struct check *check = check_of(pass);
    struct window *window = &pass->window;
    struct job *job = pass->job;

    for (unsigned r = 0; r < job->array->m; r++) {
        check->bad_copies[r] += window->bad_copies[r];
        job->counts.damaged[job->array->k + r] += window->bad_copies[r];
        job->counts.repaired[job->array->k + r] += job->request.repair ? window->bad_copies[r] : 0;
    }
    check->unrecorded += window->unrecorded;
    if (window->unrecorded)
        zone_mark(job->array, window->first);
    if (job->request.repair)
        memcpy(window->dirty, window->uneven, sizeof window->dirty);
}

static void checkpoint(struct pass *pass, uint64_t row)
{
    struct array *array = pass->job->array;
    bool repair = pass->job->request.repair;

    array->label->job_row = row;
    FOR_EACH_PARITY (array, member) {
        struct entry *entry = entry_of(array, member);

        if (check_of(pass)->bad_copies[member->column - array->k] && !repair)
            entry->flags |= ENTRY_BAD_RECORDS;
        else if (row == pass->end && (repair || !pass->first))
            entry->flags &= ~ENTRY_BAD_RECORDS;
    }
}

int scrub_check(struct job *job, uint64_t first)
{
    struct check check = {.pass = {.job = job,
                                   .first = first,
                                   .end = job->array->label->recorded_rows,
                                   .run = check_batch,
                                   .passes_hole = pass_expects_zeros,
                                   .loaded = check_records,
                                   .checkpoint = checkpoint}};
    struct array *array = job->array;
    uint64_t errors[MAX_COLUMNS] = {0};

    writers_find_all(array);
    FOR_EACH_MEMBER (array, member) {
        check.pass.reads[member->column] = member->readable;
        errors[member->column] = array->counters[member->path].errors;
    }

    int result = pass_run(&check.pass);

    FOR_EACH_MEMBER (array, member) {
        unsigned c = member->column;

        if (!result && !first)
            member_note_scrubbed(array, member,
                                 errors[c] == array->counters[member->path].errors &&
                                     !job->counts.damaged[c] && !job->counts.unknown[c]);
    }
    if (check.unrecorded)
        job_warn(job,
                 "%" PRIu64
                 " rows have no intact record, so they are unprotected until the next sync",
                 check.unrecorded);
    return result;
}

int run_scrub(struct job *job)
{
    struct array *array = job->array;
    struct error error;

    if (refuse_swaps(array, &error))
        return job_fail_with(job, &error);
    if (job_refuse_absences(job))
        return -1;
    job_accept(job);
    if (job_begin_writes(job, job->request.repair ? LABEL_JOB_REPAIR : LABEL_JOB_SCRUB))
        return -1;

    /* Every job that writes rewrites both labels, so they are mended by now. */
    FOR_EACH_PARITY (array, member) {
        if (!member->active || !member->bad_labels)
            continue;
        job->counts.damaged[member->column] += member->bad_labels;
        job->counts.repaired[member->column] += member->bad_labels;
        job_warn(job, "a label of %s was damaged, and has been rewritten", member->name);
    }

    /* A scrub that had checked every row has nothing to resume; what it saw may be long past. */
    uint64_t first =
        array->label->job_row < array->label->recorded_rows ? array->label->job_row : 0;

    if (first)
        job_warn(job, "this scrub went on from where an earlier one was interrupted");
    if (scrub_check(job, first) || (job->request.repair && mend_run(job)))
        return -1;
    if (!first && !array->read_only && !members_out(array))
        seen_note_compared(array);
    array->label->last_scrub = loop_wall(array->loop) / SECOND;
    return 0;
}
