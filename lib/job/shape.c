#include "job/shape.h"

#include "journal/log.h"
#include "layout/geometry.h"
#include "membership/former.h"
#include "membership/health.h"
#include "membership/labels.h"
#include "membership/lease.h"
#include "membership/listed.h"
#include "membership/member.h"
#include "membership/mirror.h"
#include "membership/quorum.h"
#include "policy/condition.h"
#include "policy/foreign.h"
#include "policy/policy.h"
#include "stripe/stripe.h"
#include "volume/volume.h"

#include <errno.h>
#include <stdio.h>

#define CLIENTS_BUSY (100 * MILLISECOND) /* since their last request */
#define MAX_REST SECOND
/* A job needs five at most. More show that the labels do not keep what is written. */
#define MOST_SWITCHES 12

enum job_kind shape_unfinished(const struct label *label)
{
    uint32_t flags = 0;

    for (unsigned c = 0; label && c < label->k + label->m; c++)
        flags |= label->entries[c].flags;
    if (flags & ENTRY_LEAVING)
        return JOB_RETIRE;
    return flags & ENTRY_JOINING || (label && label->widening.stage) ? JOB_GROW : JOB_NONE;
}

struct action *shape_list_waiting(const struct array *array, unsigned *count)
{
    struct array_spec spec = spec_grown(&array->listed, array->label);
    struct action *list = NEW(struct action, MAX_PATHS + 1);
    char key[sizeof array->members->name];

    *count = 0;
    for (unsigned path = 0; path < spec.k + spec.m && array->layout->bare_data; path++) {
        bool known = path < spec.k
                         ? path < array->k && !strcmp(spec.path[path], array->spec.path[path])
                         : path - spec.k < array->m;

        spec_key(spec.layout, spec.k, spec.m, path, key, sizeof key);
        if (!known)
            snprintf(list[(*count)++].text, sizeof list->text, "%s (%s)", key, spec.path[path]);
        else if (path < spec.k && is_partly_covered(array, &array->members[path]))
            snprintf(list[(*count)++].text, sizeof list->text, "the rest of %s", key);
    }
    FOR_EACH_STANDBY (array, standby)
        if (member_waits(array, standby))
            snprintf(list[(*count)++].text, sizeof list->text, "%s (%s)", standby->name,
                     standby->disk->path);
    if (!array->layout->bare_data && spec.m > array->m)
        snprintf(list[(*count)++].text, sizeof list->text, "parity = %u", spec.m);
    if (!array->layout->bare_data && !array->label->widening.stage && !members_out(array) &&
        striped_room(array) > geometry_rows(array->label))
        snprintf(list[(*count)++].text, sizeof list->text, "the room on its larger disks");
    return list;
}

bool is_new_parity(const struct array *array, const struct member *member)
{
    return !is_bare_data(array, member) && entry_of(array, member)->flags & ENTRY_JOINING;
}

/* New parities are out together, so each excuses the others. */
static bool is_excepted(const struct array *array, const struct member *member,
                        const struct member *except)
{
    return member == except ||
           (except && is_new_parity(array, except) && is_new_parity(array, member));
}

int shape_check(struct job *job, const struct member *except)
{
    const struct array *array = job->array;

    if (array->view->suspended || job_stop_if_told(job))
        return -1;
    FOR_EACH_MEMBER (array, member)
        if (member->state != MEMBER_OK && !is_excepted(array, member, except)) {
            job->awaits_member = true;
            return job_refuse(job, ADVISE_SEE_STATUS, NULL,
                              "%s is out, and its rebuild comes first", member->name);
        }
    return 0;
}

static int check_member(struct job *job, const struct member *member)
{
    const struct array *array = job->array;

    if (member_successor(array, member))
        return job_refuse(job, ADVISE_REPLACE, member, "%s waits to move, which comes first",
                          member->name);
    if (is_damaged(array, member) || is_unknown(array, member) || mirror_is_amiss(array, member))
        return job_refuse(job, ADVISE_SEE_STATUS, NULL,
                          "%s is damaged, or may be, and that comes first", member->name);
    if (is_ahead_of_parity(array, member) || entry_of(array, member)->flags & ENTRY_HALF_SYNCED)
        return job_refuse(job, ADVISE_SYNC_FIRST, NULL, "%s differs from the last sync",
                          member->name);
    return 0;
}

int shape_check_start(struct job *job, const struct member *except)
{
    if (job_refuse_swaps(job) || shape_check(job, except))
        return -1;
    FOR_EACH_MEMBER (job->array, member)
        if (!is_excepted(job->array, member, except) && check_member(job, member))
            return -1;
    return 0;
}

int shape_rest(struct job *job, int64_t began)
{
    const struct array *array = job->array;
    int64_t now = loop_now(job->loop), until = now;
    uint64_t bytes = job->read_bytes - job->rested_bytes;

    job->rested_bytes = job->read_bytes;
    if (array->view->online && array->stripes->last_client >= now - CLIENTS_BUSY)
        until += MIN(now - began, MAX_REST);
    while (!job_must_stop(job)) {
        uint64_t rate = array->spec.rate_limit;
        int64_t end =
            MAX(until, began + (rate ? (int64_t)((double)bytes / (double)rate * SECOND) : 0));

        if (!job->paused && loop_now(job->loop) >= end)
            break;
        loop_wait(job->loop, &job->controls, job->paused ? NEVER : end);
    }
    return shape_check(job, NULL);
}

int shape_check_writes(struct job *job, const int *errors)
{
    struct faults faults = {0};

    FOR_EACH_METADEV (job->array, member) {
        int error = errors[member->index];

        if (error == -ENOSPC || error == -EDQUOT)
            return job_refuse(job, ADVISE_MAKE_ROOM_AND_REPEAT, NULL,
                              "cannot write to %s (%s): %s; what was protected still is",
                              member->name, member->metadev->path, strerror(-error));
        faults.metadev[member->index] = error;
    }
    return faults_fail_members(job->array, &faults) ?: shape_check(job, NULL);
}

int shape_take_sizes(struct job *job, const uint64_t *need)
{
    struct array *array = job->array;
    int errors[MAX_COLUMNS] = {0};
    bool grown = false;

    FOR_EACH_METADEV (array, member) {
        struct disk *metadev = member->metadev;
        struct disk_info now;
        int *error = &errors[member->index];

        if ((*error = disk_look_open(metadev, &now)))
            continue;

        uint64_t size = need && now.can.resize && need[member->index] > now.stamp.size
                            ? need[member->index]
                            : 0;

        if (size || now.stamp.size > metadev->info.stamp.size) {
            *error = member_grow_metadev(array, member, size);
            grown = true;
        }
    }
    /* The second label goes to the new end before anything can land on the old one. */
    return (grown ? labels_commit(array) : 0) ?: shape_check_writes(job, errors);
}

/* The volume would not start again on a member that shows an edit, though it can go on serving. */
static int refuse_edits(struct job *job, const struct member *except)
{
    struct array *array = job->array;

    FOR_EACH_BARE_DATA (array, member)
        if (array->view->online && member != except &&
            (guarded_of(array, member->index)->has_undecided ||
             foreign_evidence(array, member) == EVIDENCE_SURE))
            return job_refuse(job, ADVISE_SEE_STATUS, NULL,
                              "%s may have been written to directly, and that comes first",
                              member->name);
    return 0;
}

int shape_stop(struct job *job, const struct member *except)
{
    struct array *array = job->array;

    if (job->switches++ == MOST_SWITCHES)
        return job_fail(job, "the labels of %s do not keep their new shape", job->name);
    gate_close(job->loop, &job->volume->gate, ALL_BYTES);
    if (shape_check(job, except) || refuse_edits(job, except) || log_begin_writes(array))
        return -1;
    array->policy->paused = array->view->online && job->volume->served;
    if (array->view->online)
        volume_stop(job->volume);
    else if (!log_checkpoint(array))
        labels_advance(array);
    return shape_check(job, except);
}

int shape_switch(struct job *job, struct label *next)
{
    struct policy *policy = job->array->policy;
    bool leased = lease_is_held(job->array);
    int missed = labels_switch(job->array, next);

    free(next);
    policy->agreed = policy->paused && !missed && !leased;
    if (missed < 0)
        return job_fail(job, "no member of %s has taken its new label; check the disks", job->name);
    job->goes_on = true;
    return 0;
}

int run_grow(struct job *job)
{
    struct array *array = job->array;

    if (shape_unfinished(array->label) == JOB_RETIRE)
        return job_refuse(job, ADVISE_SEE_STATUS, NULL,
                          "a member of %s is being retired, which comes first", job->name);
    if ((array->layout->bare_data ? grow_inplace : grow_striped)(job))
        return -1;
    if (job->switches && !job->goes_on)
        job_warn_of_shared_drives(job);
    return 0;
}
