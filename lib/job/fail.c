/* fail: takes a member out of service, unless that would lose data. In an array that has no quorum,
 * it confirms that an absent member is gone. */
#include "job/scan.h"
#include "membership/health.h"
#include "membership/member.h"
#include "membership/quorum.h"
#include "membership/service.h"
#include "policy/condition.h"
#include "policy/stamps.h"

/* The records change under it, so it goes by the last tally. There each marked row's own count is
 * known, but not whose blocks it lacks, so this errs on refusing. */
static bool is_needed_online(const struct array *array, const struct member *member)
{
    unsigned metadevs = metadevs_count(array, member->disk);

    if (!metadevs || member->state != MEMBER_OK)
        return !metadevs;
    return members_out(array) + members_unreliable(array) - member_is_unreliable(array, member) >=
               array_tolerance(array) ||
           (tally_of(array)->unsynced_rows && is_bare_data(array, member)) ||
           (!tally_of(array)->unsynced_rows &&
            tally_of(array)->worst_row -
                    MIN(tally_of(array)->worst_row, tally_of(array)->damaged[member->index] ||
                                                        member_is_unreliable(array, member)) >=
                array_tolerance(array));
}

/* Offline, an edited member is one more loss to a row that lacks a data member. */
static bool is_needed_offline(struct array *array, const struct member *member)
{
    unsigned edited = 0;
    bool data_out = is_bare_data(array, member);

    FOR_EACH_BARE_DATA (array, other) {
        edited += other->state == MEMBER_OK && evidence_of(array, other)->trust == TRUST_CHANGED;
        data_out |= other->state != MEMBER_OK;
    }
    return members_out(array) + 1 + (data_out ? edited : 0) > array_tolerance(array) ||
           tally_lost_without(array, member) > tally_lost_bytes(array, tally_of(array));
}

static int refuse_if_needed(struct job *job, const struct member *member)
{
    struct array *array = job->array;

    if (array->view->online)
        return is_needed_online(array, member)
                   ? job_refuse(job, ADVISE_RESTORE_FIRST, NULL, "taking %s out would lose data",
                                member->name)
                   : 0;
    if (!metadevs_count(array, member->disk))
        return job_fail(job, "taking %s out would lose data: it holds the only checksums",
                        member->name);
    if (member->state != MEMBER_OK)
        return 0;
    if (evidence_of(array, member)->trust == TRUST_CHANGED ||
        (is_bare_data(array, member) && is_unknown(array, member)))
        return job_refuse(job, ADVISE_SYNC_FIRST, NULL,
                          "taking %s out would lose data: it differs from the last sync",
                          member->name);
    if (is_needed_offline(array, member))
        return job_refuse(job, ADVISE_RESTORE_FIRST, NULL,
                          "taking %s out would lose data: parity could not make up for it",
                          member->name);
    return 0;
}

/* Only reading tells whether a block device has been edited. That takes long, so it is done only if
 * the answer could matter, and never to a device that is to be taken out: it may be dying. */
static int find_edits(struct job *job, const struct member *leaving)
{
    struct array *array = job->array;
    struct change_scan scan = {0};
    unsigned at_risk = members_out(array) + 1;

    if (array->label->live || leaving->state != MEMBER_OK)
        return 0;
    writers_find_all(array);
    FOR_EACH_BARE_DATA (array, member)
        at_risk += member != leaving && member->state == MEMBER_OK &&
                   evidence_of(array, member)->trust != TRUST_CLEAN;
    FOR_EACH_BARE_DATA (array, member)
        scan.pass.reads[member->index] = member->state == MEMBER_OK &&
                                         evidence_of(array, member)->trust == TRUST_UNKNOWN &&
                                         (member == leaving ? member->disk->info.can.keep_mtime
                                                            : at_risk > array_tolerance(array));
    if (is_bare_data(array, leaving) && !leaving->disk->info.can.keep_mtime)
        job_warn(job,
                 "any edits to %s since the last sync are on that disk alone; keep it until you "
                 "have checked its replacement",
                 leaving->name);
    if (!memchr(scan.pass.reads, true, array->k))
        return 0;

    int result = log_recover(array) || change_scan_run(&scan, job);

    FOR_EACH_BARE_DATA (array, member)
        if (scan.counts.unknown[member->index])
            evidence_of(array, member)->trust = TRUST_CHANGED;
    change_scan_free(&scan);
    return result;
}

int run_fail(struct job *job)
{
    struct array *array = job->array;
    const struct member *member = job_named_member(job);

    if (member->index >= array->columns)
        return job_fail(job, "%s is not in use, so there is nothing to take out", member->name);
    if (array->view->lacks_quorum && (member->active || !member->metadev))
        return job_fail_with(job, &array->view->fault);
    if (!array->view->lacks_quorum && refuse_if_needed(job, member))
        return -1;
    job_accept(job);
    if (!array->view->lacks_quorum && !array->view->online &&
        (find_edits(job, member) || refuse_if_needed(job, member) || log_begin_writes(array)))
        return -1;
    return member_take_out(array, member);
}
