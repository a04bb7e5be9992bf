/* sync of an online array: gives the unprotected rows of its exports their parity. */
#include "job/pass.h"
#include "job/steps.h"
#include "membership/label_notes.h"
#include "membership/member.h"
#include "membership/service.h"
#include "policy/condition.h"
#include "volume/update.h"

static int protect(struct pass *pass, struct stripe *stripe)
{
    bool *renew = NEW(bool, stripe->count);

    for (unsigned i = 0; i < stripe->count; i++)
        renew[i] = !row_is_protected(stripe->array, stripe_record(stripe, i));

    int result = members_out(stripe->array) ? 0 : stripe_update(stripe, NULL, 0, renew);

    if (!result && members_out(stripe->array))
        result = job_fail(pass->job,
                          "a member of %s is out; bring it back or rebuild it, then sync again",
                          pass->job->name);
    free(renew);
    return result;
}

/* The boundary moves by whole pages, so that none comes to lie across it. */
static void note_protected(struct pass *pass, uint64_t row)
{
    struct array *array = pass->job->array;

    label_note_recorded(array,
                        row == pass->end ? row : round_down(row, records_per_page(array->label)));
    if (row == pass->end)
        label_note_map(array, NULL);
}

/* The volume has vouched for every block of a member that has none undecided. */
static int keep_undecided(struct job *job)
{
    struct array *array = job->array;

    FOR_EACH_MEMBER (array, member)
        if (job->request.named[member->index] && !is_unknown(array, member))
            return job_refuse(job, ADVISE_CHANGED_IS_FOR_EDITS, NULL, "");
    if (members_out(array))
        return job_fail(job, "a member of %s is out; bring it back or rebuild it before a sync",
                        job->name);
    FOR_EACH_BARE_DATA (array, member)
        guarded_of(array, member->index)->has_undecided |= job->request.named[member->index];
    array_note_kept_edit(array);
    return run_scrub(job);
}

int sync_online(struct job *job)
{
    struct array *array = job->array;
    const struct label *label = array->label;
    struct pass pass = {.job = job,
                        .end = pass_rows(array),
                        .unrecorded_too = true,
                        .visit = protect,
                        .checkpoint = note_protected};

    if (!job->unattended && memchr(job->request.named, true, sizeof job->request.named))
        return keep_undecided(job);
    if (array->layout->thin)
        return 0;

    /* Unless rows before the boundary have lost their records, there is nothing to do there. */
    if (tally_of(array)->unsynced_rows <= pass.end - label->recorded_rows && !label->map_bytes)
        pass.first = label->recorded_rows;
    if (members_out(array) && tally_of(array)->unsynced_rows)
        return job_fail(job, "a member of %s is out; bring it back or rebuild it before a sync",
                        job->name);
    job_accept(job);

    bool resumes = label->job == LABEL_JOB_SYNC;

    if (job_begin_writes(job, LABEL_JOB_SYNC) || pass_run(&pass))
        return -1;
    job->resumed_bytes *= resumes;
    label_note_sync(array);
    return 0;
}
