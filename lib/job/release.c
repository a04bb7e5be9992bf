/* release: lets the operator change data members directly, until the next sync. */
#include "job/job.h"
#include "membership/member.h"
#include "membership/quorum.h"
#include "membership/transitions.h"
#include "policy/condition.h"
#include "policy/seen.h"

static int check_member(struct job *job, const struct member *member)
{
    const struct array *array = job->array;

    if (!is_bare_data(array, member)) {
        job_fail(job, "only the data members of an inplace array can be released, and %s is none",
                 member->name);
        job->error.outcome = OUTCOME_USAGE;
        return -1;
    }
    if (array->spec.export)
        return job_refuse(job, ADVISE_USE_EXPORT, member, "");
    if (!member->readable)
        return job_fail(job, "%s (%s) cannot be released: %s", member->name, member->disk->path,
                        member->detail);
    if (array->label && (member->state == MEMBER_REBUILDING || member_missed_writes(array, member)))
        job_warn(job, "%s is not up to date, so its files may be wrong until it is rebuilt",
                 member->name);
    return 0;
}

/* An edit to a survivor would destroy what parity holds of a data member that is out or damaged. */
static int check_cost(struct job *job)
{
    const struct array *array = job->array;
    const struct member *lacking = endangered_by_edits(array, job->request.named);
    unsigned losses = 0, added = 0;

    FOR_EACH_MEMBER (array, member) {
        bool named = job->request.named[member->index];

        losses += member_is_out(member) || named || is_ahead_of_parity(array, member);
        added += named && !member_is_out(member);
    }
    if (lacking && added)
        return job_refuse(
            job, member_is_out(lacking) ? ADVISE_REBUILD_BEFORE_EDITS : ADVISE_REPAIR_BEFORE_EDITS,
            NULL, "a change to another member now could cost %s its data", lacking->name);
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

    if (check_cost(job) || (!array->view->read_only && log_begin_writes(array)))
        return -1;
    FOR_EACH_BARE_DATA (array, member)
        if (job->request.named[member->index] && !array->view->read_only)
            member_change(array, member, ON_RELEASE);
    return array->view->read_only ? 0 : labels_commit(array);
}

int run_release(struct job *job)
{
    struct array *array = job->array;

    FOR_EACH_PATH (array, member)
        if (job->request.named[member->path] && check_member(job, member))
            return -1;

    /* The disks are the operator's own, so they can be released even if the parity is gone. */
    bool has_label = array->label && !array->view->suspended && !array->label->live;

    if (has_label && note_in_label(job))
        return -1;
    job_accept(job);
    if (!has_label || array->view->read_only)
        job_advise(job, ADVISE_CHANGED_LATER, NULL, "");
    FOR_EACH_BARE_DATA (array, member)
        if (job->request.named[member->index])
            evidence_of(array, member)->protection = PROTECTION_OFF;
    seen_note_protection(array);
    FOR_EACH_BARE_DATA (array, member) {
        int result = job->request.named[member->index] ? protection_lift(array, member) : 0;

        if (result)
            return job_fail(job, "%s (%s) stays read-only: %s", member->name, member->disk->path,
                            strerror(-result));
    }
    return 0;
}
