/*
 * In a daemon, an array looks after itself. A served one starts when it can, and fills the places
 * of absent members, replaces failing ones and scrubs suspect ones. An offline one only notices
 * members that go or return.
 */
#include "journal/journal.h"
#include "membership/health.h"
#include "membership/lease.h"
#include "membership/listed.h"
#include "membership/member.h"
#include "membership/probe.h"
#include "membership/slowness.h"
#include "policy/mounts.h"
#include "runtime/log.h"
#include "supervisor/private.h"
#include "supervisor/supervisor.h"
#include "volume/inspect.h"

#define TICK (2 * SECOND)
/* A member that keeps dropping out is not taken back more often than this. */
#define MAX_RETURNS 3
#define RETURNS_FORGOTTEN (3600 * SECOND)
/* Probes of an offline array's members are frequent at first, for disks that are late after a
 * boot. */
#define LONGEST_ROLL_GAP (60 * SECOND)
/* The time that an operator has between listing an array and creating it. */
#define TIME_TO_CREATE (600 * SECOND)

struct watch {
    struct supervisor *supervisor;
    struct array *array;
    int64_t out_since[MAX_COLUMNS]; /* 0 while it is in service */
    /* By path, since the disk that takes a place is not to blame for the one before it. */
    unsigned returns[MAX_PATHS];
    int64_t last_return[MAX_PATHS];
    int64_t not_before;

    int64_t started, next_roll;
    unsigned unexplained; /* surprises that a look did not clear up */
    int64_t not_new_at;
    bool idleness_told;
};

static bool may_return(struct watch *watch, const struct member *member)
{
    int64_t now = loop_now(watch->array->loop);
    unsigned path = member->path;

    if (member->state != MEMBER_STALE || !member->identified ||
        (member->metadev && !member->labelled))
        return false;
    if (now - watch->last_return[path] > RETURNS_FORGOTTEN)
        watch->returns[path] = 0;
    if (watch->returns[path] == MAX_RETURNS)
        return false;
    watch->returns[path]++;
    watch->last_return[path] = now;
    return true;
}

static const struct member *find_spare(const struct array *array, const struct member *member,
                                       const struct job_request *request)
{
    if (member->spare)
        return member;
    FOR_EACH_STANDBY (array, standby)
        if (standby->spare && standby_is_free(array, standby) && !request->named[standby->path])
            return standby;
    return NULL;
}

static void fill_places(struct watch *watch)
{
    struct supervisor *supervisor = watch->supervisor;
    struct array *array = watch->array;
    struct job_request request = {.kind = JOB_REBUILD};
    int64_t now = loop_now(array->loop);
    bool any = false;

    FOR_EACH_MEMBER (array, member) {
        int64_t *since = &watch->out_since[member->index];
        const struct member *target = NULL;

        *since = member->serving ? 0 : *since ? *since : now;
        if (member->state == MEMBER_OK || now < watch->not_before || supervisor->rebuild_declined)
            continue;
        if (member->serving || may_return(watch, member))
            target = member;
        else if (member->spare || entry_of(array, member)->state == ENTRY_FAILED ||
                 now - *since >= array->spec.spare_delay)
            target = find_spare(array, member, &request);
        if (target)
            any = request.named[target->path] = true;
    }
    if (any) {
        watch->not_before = now + 2 * TICK;
        job_start_unattended(supervisor, &request);
    }
}

static void move_failing(struct supervisor *supervisor)
{
    struct array *array = supervisor->array;
    const struct member *spare = spare_for_move(array);
    struct job_request request = {.kind = JOB_REBUILD};

    FOR_EACH_MEMBER (array, member)
        if (spare && !supervisor->job && member_is_failing(array, member)) {
            request.named[member->path] = request.named[spare->path] = true;
            job_start_unattended(supervisor, &request);
        }
}

/* A wrong block is seldom alone, and each one that nobody has met is a loss that nobody counts. */
static void scrub_suspects(struct supervisor *supervisor)
{
    struct array *array = supervisor->array;
    if (!members_suspect(array))
        return;
    log_line(LOG_NOTICE, "%s: starting a repairing scrub, since a member may have wrong blocks",
             array->spec.name);
    job_start_unattended(supervisor, &(struct job_request){.kind = JOB_SCRUB, .repair = true});
    supervisor->job->yields = true;
}

/* Members that are out come first, and then those that are failing. */
static void restore_redundancy(struct watch *watch)
{
    struct supervisor *supervisor = watch->supervisor;
    struct array *array = watch->array;

    fill_places(watch);
    if (supervisor->job || members_out(array))
        return;
    if (supervisor->moves_declined <= array->view->failings)
        move_failing(supervisor);
    if (!supervisor->job && !supervisor->scrub_declined)
        scrub_suspects(supervisor);
}

/* A scrub counts these for itself. */
static void note_bad_records(struct array *array)
{
    uint64_t *bad_copies = array->records->bad_copies;

    FOR_EACH_METADEV (array, member) {
        if (bad_copies[member->index])
            member_flag_suspect(array, member, 0);
        bad_copies[member->index] = 0;
    }
}

/* A scrub or a sync ends when a member goes, and so makes way for its rebuild; unless paused. */
static void watch_beside_job(struct supervisor *supervisor)
{
    struct array *array = supervisor->array;
    inspect_paths(array);
    if (supervisor->job && supervisor->job->paused && array->view->dropped &&
        (supervisor->job->request.kind != JOB_REBUILD || supervisor->job->moves))
        job_set_paused(supervisor->job, false);
}

static bool is_there(struct disk *disk)
{
    struct disk_info unused;

    return !disk_look(disk, &unused);
}

/* The paths that are there though they were not, or the reverse, and the mounts that have come or
 * gone. It reads nothing, so that disks may sleep. */
static unsigned count_surprises(const struct supervisor *supervisor)
{
    struct array *array = supervisor->array;
    unsigned count = 0;

    FOR_EACH_MEMBER (array, member) {
        count += !supervisor->closing && is_there(member->disk) != member->readable;
        if (member->metadev && member->metadev != member->disk)
            count += !supervisor->closing && is_there(member->metadev) != member->labelled;
        count += !supervisor->closing && member_mount_has_changed(array, member);
    }
    return count;
}

static void probe_health(struct watch *watch)
{
    struct supervisor *supervisor = watch->supervisor;
    struct array *array = watch->array;
    int64_t now = loop_now(array->loop);

    if (now < watch->next_roll)
        return;
    watch->next_roll = now + MIN((now - watch->started) / 2, LONGEST_ROLL_GAP);

    unsigned surprises = count_surprises(supervisor);

    if (surprises && surprises != watch->unexplained && !supervisor->closing) {
        upkeep_look(supervisor, LOOK_TO_SERVE, (struct waivers){0});
        members_release(array);
        surprises = count_surprises(supervisor);
    }
    watch->unexplained = surprises;
}

/* An array whose parity files are out of reach at the start cannot be told from a new one. */
static bool stays_new(struct watch *watch)
{
    struct supervisor *supervisor = watch->supervisor;
    const struct array *array = watch->array;
    int64_t now = loop_now(array->loop), patience = TIME_TO_CREATE;

    for (enum job_kind kind = JOB_SYNC; kind <= JOB_SCRUB; kind++)
        patience = MIN(patience, interval_of(array, kind) ?: patience);
    if (supervisor->status.verdict.state != ARRAY_NEW)
        watch->not_new_at = now;
    return now - watch->not_new_at >= patience;
}

/* No member need have failed for an array to be of no use. */
static void tell_if_idle(struct watch *watch)
{
    struct supervisor *supervisor = watch->supervisor;
    struct array *array = watch->array;
    const struct error *advice = &supervisor->status.verdict.advice;
    const char *trouble = stays_new(watch) ? "it has no label, so nothing is protected"
                          : supervisor_status(supervisor)->exports_off ? "its exports are off"
                                                                       : NULL;

    if (trouble && !watch->idleness_told)
        array_event_with(array, EVENT_DEGRADED, NULL, advice->advice, "%s: %s", trouble,
                         advice->text);
    watch->idleness_told = trouble;
}

static void tick(struct watch *watch)
{
    struct supervisor *supervisor = watch->supervisor;
    struct array *array = watch->array;
    struct volume *volume = &supervisor->volume;

    if (volume->started && !array->view->suspended) {
        volume_enter(volume);
        if (!supervisor->job || supervisor->job->request.kind != JOB_SCRUB)
            note_bad_records(array);
        members_judge_speed(array, array->stripes->last_client >= loop_now(array->loop) - TICK);
        if (journal_checkpoint_is_due(array) || array->view->label_dirty)
            log_checkpoint(array);
        if (supervisor->job && !supervisor->job_assembling && !array->view->suspended)
            watch_beside_job(supervisor);
        volume_leave(volume);
    }
    if (supervisor->job)
        return;
    lock_take(array->loop, &supervisor->lock);
    if (supervisor->volume.served && !supervisor->closing && !supervisor->job) {
        upkeep_look(supervisor, LOOK_IN_PASSING, (struct waivers){0});
        members_release(array);
        if (array->view->online && !array->view->suspended && !array->view->label_dirty)
            lease_release_if_local(array);
        if (array->view->online && !array->view->suspended && !supervisor->closing &&
            !supervisor->job)
            restore_redundancy(watch);
    } else if (!supervisor->closing && !supervisor->job) {
        probe_health(watch);
    }
    job_resume_shape(supervisor);
    if (!supervisor->closing && !supervisor->job)
        tell_if_idle(watch);
    lock_give(&supervisor->lock);
}

static void watch_main(void *arg)
{
    struct supervisor *supervisor = arg;
    struct array *array = supervisor->array;
    int64_t now = loop_now(array->loop);
    struct watch watch = {
        .supervisor = supervisor, .array = array, .started = now, .not_new_at = now};

    while (!supervisor->closing) {
        int64_t next = loop_now(array->loop) + TICK;

        while (!supervisor->closing && loop_wait(array->loop, &supervisor->changed, next))
            continue;
        if (!supervisor->closing)
            tick(&watch);
    }
    supervisor_leave(supervisor);
}

void supervisor_watch(struct supervisor *supervisor)
{
    if (supervisor->watched)
        return;
    supervisor->watched = true;
    supervisor_enter(supervisor);
    loop_spawn(supervisor->loop, watch_main, supervisor);
}

void supervisor_serve(struct supervisor *supervisor)
{
    struct array *array = supervisor->array;
    supervisor->volume.served = is_served(&array->spec);
    if (supervisor->volume.served)
        supervisor_watch(supervisor);
}
