/* sync: decides whose changes may be taken in, has the rows rewritten, and renews the stamps. */
#include "job/claim.h"
#include "job/rewrite.h"
#include "job/steps.h"
#include "layout/geometry.h"
#include "membership/label_notes.h"
#include "membership/member.h"
#include "membership/quorum.h"
#include "membership/transitions.h"
#include "policy/condition.h"
#include "policy/seen.h"
#include "policy/stamps.h"

#include <inttypes.h>

#define QUIET_TIME (3 * SECOND)

struct sync {
    struct job *job;
    struct array *array;
    struct change_scan scan;
    struct rewrite rewrite;
    enum claim claims[MAX_DATA];
};

/* After a restart the members may no longer be what the operator vouched for. */
static bool is_vouched_for(const struct job *job, const struct member *member)
{
    return job->request.named[member->index] && !job->unattended;
}

/* With `accept_lost`, naming a member says only whose lost ranges are meant. */
static bool claims_edits(const struct job *job, const struct member *member)
{
    return is_vouched_for(job, member) && !job->request.accept_lost;
}

static int check_swaps(struct job *job)
{
    FOR_EACH_MEMBER (job->array, member)
        if (member->holds >= 0 &&
            !(is_vouched_for(job, member) && member->holds < (int)job->array->k))
            return job_refuse_swaps(job);
    return 0;
}

static int refuse_change(struct job *job, const struct member *member, const char *how)
{
    return job_refuse(job, ADVISE_ACCEPT_OR_RESTORE, member, "%s (%s) %s", member->name,
                      member->disk->path, how);
}

/* A program such as dd holds no claim on a disk, and would get errors once the sync protects it. */
static int refuse_busy_release(struct job *job, const struct member *member)
{
    struct disk_info before, after;

    if (!job->scheduled || !is_released(job->array, member) || !member->disk->info.can.protect ||
        disk_flush(member->disk) || disk_look_open(member->disk, &before))
        return 0;
    loop_wait(job->loop, NULL, loop_now(job->loop) + QUIET_TIME);
    if (disk_flush(member->disk) || disk_look_open(member->disk, &after) ||
        after.whole != after.stamp.inode || after.traffic.written == before.traffic.written)
        return 0;
    job->put_off = true;
    return job_refuse(job, ADVISE_SYNC_ONCE_QUIET, NULL, "%s is released, and is being written to",
                      member->name);
}

/* Clients' writes give an export records before its first sync. */
static bool has_records(const struct array *array)
{
    return array->label->recorded_rows || array->label->map_bytes;
}

static int check_member(struct job *job, const struct member *member)
{
    const struct array *array = job->array;
    const struct entry *entry = entry_of(array, member);
    bool data = is_bare_data(array, member);

    if (!data && job->request.named[member->index]) {
        job_refuse(job, ADVISE_CHANGED_IS_FOR_DATA, member, "");
        job->error.outcome = OUTCOME_USAGE;
        return -1;
    }

    if (job_refuse_enclosing(job, member))
        return -1;

    /* One that sampling does not recognise is left to check_change(), which reads all of it. */
    if (data && member->state == MEMBER_FOREIGN && entry->state == ENTRY_OK)
        member_change(job->array, member, ON_PRESUMPTION);
    if (data && member->readable && member->state != MEMBER_REBUILDING &&
        is_vouched_for(job, member) && !member_missed_writes(array, member))
        member_change(job->array, member, ON_PRESUMPTION);
    if (member->state != MEMBER_OK && job_refuse_absences(job))
        return -1;
    if (member->state != MEMBER_OK)
        return job_refuse(job, ADVISE_RETURN_BEFORE_SYNC, NULL, "%s (%s) is out of service: %s",
                          member->name, member->disk->path, member->detail);
    if (!data)
        return 0;
    if (evidence_of(array, member)->split_edit[0] && job->request.named[member->index])
        return job_fail_with(
            job, &(struct error){OUTCOME_FAILED,
                                 .advice = advice_with(advise(array, ADVISE_SPLIT_EDIT, member),
                                                       evidence_of(array, member)->split_edit)});
    if (member->stamp.size > MAX_MEMBER_BYTES)
        return job_fail(job, "%s is larger than the limit of 64 PiB", member->name);
    if (has_records(array) && !is_vouched_for(job, member)) {
        if (member->stamp.size < entry->size)
            return refuse_change(job, member, "has shrunk");
        if (is_grown_copy(array, member))
            return refuse_change(job, member, "is at a new path, and larger than the original");
        if (member->blank)
            return refuse_change(job, member, "is blank");
    }
    job->put_off =
        job->scheduled && is_released(array, member) && evidence_of(array, member)->mounted[0];
    return job_refuse_mounted(job, member->name, member->disk,
                              "unmount it or remount it read-only, then sync again. A disk in use "
                              "needs export = yes")
               ?: refuse_busy_release(job, member);
}

/* A replacement may be larger than the parity members can follow, and must still be syncable. */
static void choose_extent(struct sync *sync, const struct member *member)
{
    const struct array *array = sync->array;
    uint64_t covered = entry_of(array, member)->size;
    bool larger_device = !member->disk->info.can.resize && member->stamp.size > covered;

    if (evidence_of(array, member)->trust != TRUST_CHANGED) {
        if (larger_device && !outgrows_parity(array, member))
            job_advise(sync->job, ADVISE_COVER_REST, member,
                       "only the first %" PRIu64 " bytes of %s are protected", covered,
                       member->name);
    } else if (larger_device && outgrows_parity(array, member)) {
        job_warn(sync->job,
                 "only the first %" PRIu64
                 " bytes of %s are protected: a parity member is too small for all of it",
                 covered, member->name);
    } else {
        member_set_extent(sync->array, member, member->stamp.size);
    }
}

static void choose_what_to_take(struct sync *sync, const struct member *member)
{
    const struct array *array = sync->array;
    const struct job_request *request = &sync->job->request;
    unsigned c = member->index;

    evidence_of(array, member)->named = request->named[c];

    if (claims_edits(sync->job, member))
        sync->claims[c] =
            evidence_of(array, member)->trust == TRUST_CLEAN ? CLAIM_AGAINST_STAMP : CLAIM_PLAIN;
    if (!has_records(array) ||
        (evidence_of(array, member)->trust == TRUST_UNKNOWN && request->named[c]) ||
        claims_edits(sync->job, member))
        evidence_of(array, member)->trust = TRUST_CHANGED;
    sync->rewrite.taken[c] = evidence_of(array, member)->trust == TRUST_CHANGED;
    sync->rewrite.accepts_lost[c] = request->accept_lost && request->named[c];
    sync->scan.pass.reads[c] = evidence_of(array, member)->trust != TRUST_CLEAN;
    choose_extent(sync, member);
}

/* Samples can miss what little tells two clones apart, but a scan does not. */
static int check_identity(struct sync *sync, const struct member *member)
{
    const struct entry *entry = entry_of(sync->array, member);
    const struct counts *counts = &sync->scan.counts;
    const struct resemblance *resemblance = &sync->scan.resembles[member->index];
    char how[80];

    if ((!member->disk->info.can.renumber && member->stamp.inode == entry->stamp.inode &&
         member->stamp.birth == entry->stamp.birth) ||
        resemblance->blocks * 2 <= counts->changed[member->index] + counts->unknown[member->index])
        return 0;
    snprintf(how, sizeof how, "has become like %s, so it may be the wrong disk",
             sync->array->members[resemblance->column].name);
    return refuse_change(sync->job, member, how);
}

static bool is_older(const struct array *array, const struct member *member)
{
    return member->disk->info.can.keep_mtime &&
           member->stamp.mtime < entry_of(array, member)->stamp.mtime;
}

static int check_change(struct sync *sync, const struct member *member)
{
    uint64_t used = sync->scan.used[member->index];
    uint64_t replaced = sync->scan.replaced[member->index];
    unsigned limit = sync->array->spec.max_change;
    char how[160];

    if (!member->readable)
        return job_refuse(sync->job, ADVISE_RECONNECT_OR_REPLACE, NULL, "%s (%s) %s", member->name,
                          member->disk->path, member->detail);
    if (is_vouched_for(sync->job, member))
        return 0;
    if (sync->scan.counts.changed[member->index] && is_older(sync->array, member))
        return refuse_change(
            sync->job, member,
            "has an earlier mtime than at the last sync, so it may be an old copy");
    if (replaced * 100 <= used * limit)
        return check_identity(sync, member);
    snprintf(how, sizeof how,
             "differs in %" PRIu64 " of the %" PRIu64
             " blocks that held data, which is more than max_change (%u%%)",
             replaced, used, limit);
    return refuse_change(sync->job, member, how);
}

static uint64_t rows_needed(const struct array *array)
{
    uint64_t rows = geometry_rows(array->label);

    FOR_EACH_BARE_DATA (array, member)
        rows = MAX(rows, divide_up(member->extent, array->label->block_size));
    return rows;
}

static int blame(struct job *job, const struct member *member)
{
    memcpy(job->culprit, member->name, sizeof job->culprit);
    return -1;
}

static int check(struct sync *sync)
{
    struct job *job = sync->job;
    struct array *array = sync->array;

    if (check_swaps(job))
        return -1;
    FOR_EACH_MEMBER (array, member)
        if (check_member(job, member))
            return blame(job, member);
    FOR_EACH_BARE_DATA (array, member) {
        member_await_mtime_tick(array, member);
        writers_find(array, member);
        choose_what_to_take(sync, member);
    }
    if (grow_check(job, rows_needed(array)))
        return -1;
    job_accept(job);
    protection_extend_to_released(array);
    if (log_recover(array) || job_adopt_records(job) || change_scan_run(&sync->scan, job))
        return -1;
    FOR_EACH_BARE_DATA (array, member)
        if (check_change(sync, member))
            return blame(job, member);
    claims_decide(job, sync->claims, &sync->scan);
    FOR_EACH_BARE_DATA (array, member) {
        sync->rewrite.taken[member->index] &= evidence_of(array, member)->trust == TRUST_CHANGED;
        if (evidence_of(array, member)->has_writer)
            job_warn(job,
                     "%s is open for writing elsewhere, so it may change unseen; sync again once "
                     "it is closed",
                     member->name);
    }
    return 0;
}

/* The stamp is the one from before the first read, so an edit made since still shows. */
static void renew_stamp(struct array *array, const struct member *member)
{
    stamp_record(array, member);
    member_note_size(array, member, member->extent, member->extent);
    member_change(array, member, ON_STAMP_RENEWED);
    if (member->stamp.size <= member->extent)
        member_change(array, member, ON_FULL_COVER);
    else if (evidence_of(array, member)->trust == TRUST_CHANGED && !member->disk->info.can.resize)
        member_change(array, member, ON_OUTGROWTH);
}

static int prepare(struct sync *sync)
{
    struct array *array = sync->array;

    FOR_EACH_PARITY (array, member) {
        member_change(array, member, ON_PARITY_WRITE);
        member_note_target(array, member);
    }
    if (job_begin_writes(sync->job, LABEL_JOB_SYNC) || grow(sync->job, rows_needed(array)))
        return -1;
    FOR_EACH_BARE_DATA (array, member) {
        const struct entry *entry = entry_of(array, member);

        /* What an unfinished repair wrote must be durable before the stamp vouches for it. */
        if (entry->flags & ENTRY_REPAIRING && disk_flush(member->disk))
            sync->rewrite.held_back[member->index] = true;
        member_change(array, member, ON_SYNC_START);
        if (sync->scan.counts.changed[member->index] || evidence_of(array, member)->takes_damage ||
            member->extent > entry->size)
            member_change(array, member, ON_CHANGES_FOUND);
        member_note_size(array, member, MAX(entry->size, member->extent), entry->synced_size);
        if (sync->job->request.named[member->index])
            member_change(array, member, ON_CHANGES_VOUCHED);
        if (!array->label->recorded_rows)
            renew_stamp(array, member);
    }
    if (labels_commit(array))
        return -1;
    if (!array->label->recorded_rows)
        protection_update(array);
    return 0;
}

int run_sync(struct job *job)
{
    struct array *array = job->array;
    struct sync sync = {.job = job, .array = array};

    if (array->view->online)
        return sync_online(job);

    bool failed = check(&sync) || prepare(&sync) || rewrite_run(&sync.rewrite, job, &sync.scan);

    change_scan_free(&sync.scan);
    if (failed)
        return -1;
    FOR_EACH_BARE_DATA (array, member) {
        job->left_differences |= sync.rewrite.held_back[member->index];
        if (sync.rewrite.held_back[member->index])
            continue;
        member_change(array, member, ON_CHANGES_TAKEN);
        renew_stamp(array, member);
    }
    seen_note_compared(array);
    /* With no date at all, the array would count as having no parity. */
    if (job->left_differences && array->label->last_sync)
        job_warn(job, "some differences were not taken in, so this does not count as a sync");
    else
        label_note_sync(array);
    return 0;
}
