/* release: lets the operator change data members directly, until the next sync. */
#include "array/assemble.h"
#include "array/condition.h"
#include "array/labels.h"
#include "array/member.h"
#include "array/protection.h"
#include "array/seen.h"
#include "job/job.h"
#include "volume/upkeep.h"

static int check_member(struct job *job, const struct member *member)
{
    const struct array *array = job->array;

    if (!is_data(array, member)) {
        job_fail(job, "only the data members of an inplace array can be released, and %s is none",
                 member->name);
        job->error.outcome = OUTCOME_USAGE;
        return -1;
    }
    if (array->spec.export)
        return job_fail(job,
                        "%s is exported, so change it through its export; or set export = no, run "
                        "gpuraid reload, and release it then",
                        member->name);
    if (!member->readable)
        return job_fail(job, "%s (%s) cannot be released: %s", member->name, member->disk->path,
                        member->detail);
    return 0;
}

/* An edit to a survivor would destroy what parity holds of a data member that is out or damaged. */
static int check_cost(struct job *job)
{
    const struct array *array = job->array;
    const struct member *lacking = endangered_by_edits(array, job->request.named);
    unsigned losses = 0, added = 0;

    FOR_EACH_MEMBER (array, member) {
        bool named = job->request.named[member->column];

        losses += member_is_out(member) || named || is_ahead_of_parity(array, member);
        added += named && !member_is_out(member);
    }
    if (lacking && added)
        return job_fail(
            job, "a change to another member now could cost %s its data; first run gpuraid %s %s%s",
            lacking->name, member_is_out(lacking) ? "rebuild" : "scrub", job->name,
            member_is_out(lacking) ? "" : " --repair");
    if (added)
        job_warn(job,
                 "until the next sync, each released member counts as one loss, so %s %s. That "
                 "sync takes whatever differs on them for your edits, even rot",
                 job->name,
                 losses < array->m ? "survives that many fewer"
                                   : "may lose data if another disk dies");
    return 0;
}

static int note_in_label(struct job *job)
{
    struct array *array = job->array;

    if (check_cost(job) || (!array->read_only && assemble_begin_writes(array)))
        return -1;
    FOR_EACH_DATA (array, member)
        if (job->request.named[member->column] && !array->read_only)
            entry_of(array, member)->flags |= ENTRY_RELEASED;
    return array->read_only ? 0 : labels_commit(array);
}

int run_release(struct job *job)
{
    struct array *array = job->array;

    FOR_EACH_PATH (array, member)
        if (job->request.named[member->path] && check_member(job, member))
            return -1;
    /* A volume has run only to finish what an export had left in the journal. */
    if (array->volume)
        upkeep_look(array, LOOK_ONLY);

    /* The disks are the operator's own, so they can be released even if the parity is gone. */
    bool has_label = array->label && !array->halted && !array->label->live;

    if (has_label && note_in_label(job))
        return -1;
    job_accept(job);
    if (!has_label || array->read_only)
        job_warn(job,
                 "no label of %s can be written now, so a later sync needs --changed for what "
                 "you edit",
                 job->name);
    FOR_EACH_DATA (array, member)
        if (job->request.named[member->column])
            member->protection = PROTECTION_OFF;
    seen_note_protection(array);
    FOR_EACH_DATA (array, member) {
        int result = job->request.named[member->column] ? protection_lift(member) : 0;

        if (result)
            return job_fail(job, "%s (%s) stays read-only: %s", member->name, member->disk->path,
                            strerror(-result));
    }
    return 0;
}
