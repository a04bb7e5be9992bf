/* replace: chooses the member that is to move, and where to. */
#include "job/move.h"
#include "job/steps.h"
#include "membership/former.h"
#include "membership/member.h"
#include "policy/condition.h"
#include "policy/stamps.h"

static bool is_named(const struct job *job, const struct member *member)
{
    return job->request.named[member->path] || job->request.wipe[member->path];
}

/* The copy covers what parity does, so the rest would stay behind on the old disk. */
static int refuse_unsynced(struct job *job, const struct member *member)
{
    struct array *array = job->array;

    if (!is_bare_data(array, member))
        return 0;
    if (is_uncovered(array, member) || entry_of(array, member)->flags & ENTRY_CHANGING)
        return job_refuse(job, ADVISE_SEE_STATUS, NULL,
                          "%s cannot move, since parity covers only a part of it", member->name);
    if (array->view->online)
        return 0;
    writers_find(array, member);
    if (job_refuse_mounted(job, member->name, member->disk, "unmount it first"))
        return -1;
    if (evidence_of(array, member)->has_writer)
        return job_fail_writer(job, member);
    if (is_changed(array, member) || is_released(array, member) || member->rewritten ||
        entry_of(array, member)->flags & ENTRY_HALF_SYNCED ||
        array->label->recorded_rows * array->label->block_size < member->extent ||
        entry_of(array, member)->synced_size < member->extent)
        return job_refuse(job, ADVISE_SYNC_FIRST, NULL,
                          "%s cannot move, since it differs from the last sync", member->name);
    return 0;
}

static int replace(struct job *job, const struct member *member, const struct member *standby)
{
    if (job->array->view->read_only)
        return job_refuse(job, ADVISE_WRITABLE_PARITY, NULL, "the parity of %s is read-only",
                          job->name);
    FOR_EACH_MEMBER (job->array, other)
        if (member_is_out(other))
            return job_refuse(job, ADVISE_SEE_STATUS, NULL,
                              "%s is out, and its rebuild comes first", other->name);
    if (!standby && !member_successor(job->array, member))
        return job_refuse(
            job, job->array->layout->interchangeable ? ADVISE_NEW_KEY_OR_SPARE : ADVISE_NEW_KEY,
            member, "%s is on the disk that its key names (%s)", member->name, member->disk->path);
    return job_refuse_swaps(job) ?: refuse_unsynced(job, member) ?: move_run(job, member, standby);
}

int run_replace(struct job *job)
{
    const struct member *member = NULL, *standby = NULL;

    FOR_EACH_PATH (job->array, each) {
        const struct member **role = each->index < job->array->columns ? &member : &standby;

        if (!is_named(job, each))
            continue;
        if (*role)
            return job_fail(job, "name one member, and at most one spare; %s and %s are both %s",
                            (*role)->name, each->name, role == &member ? "members" : "spares");
        *role = each;
    }
    if (!member)
        return job_fail(job,
                        "name the member that is to move; a spare or a waiting disk holds none");
    if (replace(job, member, standby))
        return -1;
    job_warn_of_shared_drives(job);
    return 0;
}

bool replace_is_meant(const struct job *job)
{
    FOR_EACH_MEMBER (job->array, member)
        if (member_successor(job->array, member) && is_named(job, member) &&
            (!member_is_out(member) || job->request.wipe[member->path]))
            return true;
    return false;
}

int replace_all_that_wait(struct job *job)
{
    FOR_EACH_MEMBER (job->array, member)
        if (member_successor(job->array, member) && replace(job, member, NULL))
            return -1;
    return 0;
}

void replace_resume(const struct array *array, struct job_request *request)
{
    FOR_EACH_MEMBER (array, member) {
        const struct member *target = member_successor(array, member) ? member : NULL;

        FOR_EACH_STANDBY (array, standby)
            target = standby->spare && standby->fills == member->index + 1 ? standby : target;
        if (!target || !(entry_of(array, member)->flags & ENTRY_MOVING) || members_out(array))
            continue;
        *request = (struct job_request){.kind = JOB_REPLACE};
        request->named[member->path] = request->named[target->path] = true;
    }
}
