/* fail of a volume: takes a member out, or confirms that an absent one is gone. */
#include "array/assemble.h"
#include "array/health.h"
#include "array/labels.h"
#include "array/member.h"
#include "array/tally.h"
#include "job/job.h"

#include <errno.h>

/* Each marked row's own count is known, but not whose blocks it lacks, so this errs on refusing. */
static bool is_needed(const struct array *array, const struct member *member)
{
    unsigned homes = homes_count(array, member->disk);

    if (!homes || member->state != MEMBER_OK)
        return !homes;
    return members_out(array) + members_unreliable(array) - member_is_unreliable(array, member) >=
               array->m ||
           (array->tally.unsynced_rows && is_data(array, member)) ||
           (!array->tally.unsynced_rows &&
            array->tally.worst_row -
                    MIN(array->tally.worst_row, array->tally.damaged[member->column] ||
                                                    member_is_unreliable(array, member)) >=
                array->m);
}

/* A failed member that is still guarded is one on which its rebuild found something else. */
static void take_out(struct array *array, const struct member *member)
{
    if (entry_of(array, member)->state != ENTRY_FAILED)
        entry_of(array, member)->flags &= ~ENTRY_GUARDED;
    member_leave_behind(array, member, ENTRY_FAILED);
}

/* Confirms that a member is gone, so that the rest no longer wait for it. The tokens stay, since
 * other absent members may yet return. */
static int confirm_absent(struct job *job, struct member *member)
{
    struct array *array = job->array;

    if (member->active || !member->home)
        return job_fail_with(job, &array->fault);
    array->halted = false;
    job_accept(job);
    take_out(array, member);
    entry_of(array, member)->flags &= ~ENTRY_HOLDS_RECORDS;
    return assemble_make_homes_sound(array) || labels_commit(array) ? -1 : 0;
}

int run_live_fail(struct job *job)
{
    struct array *array = job->array;
    struct member *member = job_named_member(job);
    struct faults faults = {0};

    if (member->column >= array->columns)
        return job_fail(job, "%s is not in use, so there is nothing to take out", member->name);
    if (array->awaits_fail)
        return confirm_absent(job, member);
    if (is_needed(array, member))
        return job_fail(job,
                        "taking %s out would lose data; sync, repair or rebuild first, as gpuraid "
                        "status advises",
                        member->name);
    job_accept(job);
    take_out(array, member);
    faults.blocks[member->column] = -ECANCELED;
    return faults_settle(array, &faults);
}
