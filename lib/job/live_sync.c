/* sync of a volume: gives the unprotected rows of an exported array their parity. */
#include "array/condition.h"
#include "array/marks.h"
#include "array/member.h"
#include "job/sweep.h"
#include "volume/update.h"

static int protect(struct sweep *sweep, struct span *span, struct counts *counts)
{
    bool *renew = NEW(bool, span->count);

    (void)counts;
    for (unsigned i = 0; i < span->count; i++)
        renew[i] = !row_is_protected(span->array, span_record(span, i));

    int result = members_out(span->array) ? 0 : span_update(span, NULL, 0, renew);

    if (!result && members_out(span->array))
        result = job_fail(sweep->pass.job,
                          "a member of %s is out; bring it back or rebuild it, then sync again",
                          sweep->pass.job->name);
    free(renew);
    return result;
}

static void note_protected(struct pass *pass, uint64_t row)
{
    struct label *label = pass->job->array->label;

    /* Whole pages, so that none comes to lie across the boundary. */
    label->recorded_rows = MAX(label->recorded_rows,
                               row == pass->end ? row : round_down(row, records_per_page(label)));
    if (row == pass->end)
        label->map_bytes = 0;
}

/* The volume has vouched for every block of a member that has none undecided. */
static int keep_undecided(struct job *job)
{
    struct array *array = job->array;

    FOR_EACH_MEMBER (array, member)
        if (job->request.named[member->column] && !is_unknown(array, member))
            return job_fail(job,
                            "--changed takes in edits made directly to a member, and %s is written "
                            "through its exports. To edit a member directly, wait until the array "
                            "is healthy, and set export = no first",
                            job->name);
    if (members_out(array))
        return job_fail(job, "a member of %s is out; bring it back or rebuild it before a sync",
                        job->name);
    FOR_EACH_DATA (array, member)
        array->volume->guarded[member->column].has_undecided |= job->request.named[member->column];
    return run_live_scrub(job);
}

int run_live_sync(struct job *job)
{
    struct array *array = job->array;
    struct label *label = array->label;
    struct sweep sweep = {.pass = {.job = job, .checkpoint = note_protected},
                          .unrecorded_too = true,
                          .visit = protect};

    if (!job->unattended && memchr(job->request.named, true, sizeof job->request.named))
        return keep_undecided(job);
    if (is_striped(array))
        return 0;

    /* Unless rows before the boundary have lost their records, there is nothing to do there. */
    if (array->tally.unsynced_rows <= array->volume->rows - label->recorded_rows &&
        !label->map_bytes)
        sweep.pass.first = label->recorded_rows;
    if (members_out(array) && array->tally.unsynced_rows)
        return job_fail(job, "a member of %s is out; bring it back or rebuild it before a sync",
                        job->name);
    job_accept(job);

    bool resumes = label->job == LABEL_JOB_SYNC;

    if (job_begin_writes(job, LABEL_JOB_SYNC) || sweep_run(&sweep))
        return -1;
    job->resumed_bytes *= resumes;
    label->last_sync = loop_wall(array->loop) / SECOND;
    return 0;
}
