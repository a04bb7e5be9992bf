/*
 * In a daemon, an array looks after itself. A served one starts when it can, and fills the places
 * of absent members, replaces failing ones and scrubs suspect ones. A direct one only notices
 * members that go or return.
 */
#include "array/assemble.h"
#include "array/health.h"
#include "array/member.h"
#include "array/mounts.h"
#include "array/schedule.h"
#include "array/status.h"
#include "base/fields.h"
#include "base/log.h"
#include "job/job.h"
#include "volume/inspect.h"
#include "volume/journal.h"
#include "volume/upkeep.h"

#define TICK (2 * SECOND)
/* A member that keeps dropping out is not taken back more often than this. */
#define MAX_RETURNS 3
#define RETURNS_FORGOTTEN (3600 * SECOND)
/* Roll calls of direct members are frequent at first, for disks that are late after a boot. */
#define LONGEST_ROLL_GAP (60 * SECOND)
/* The time that an operator has between listing an array and creating it. */
#define TIME_TO_CREATE (600 * SECOND)

struct watch {
    struct array *array;
    int64_t out_since[MAX_COLUMNS]; /* 0 while it is in service */
    unsigned returns[MAX_COLUMNS];
    int64_t last_return[MAX_COLUMNS];
    int64_t not_before;

    int64_t started, next_roll;
    unsigned unexplained; /* surprises that a look did not clear up */
    int64_t not_new_at;
    bool idleness_told;
};

static bool may_return(struct watch *watch, const struct member *member)
{
    int64_t now = loop_now(watch->array->loop);
    unsigned c = member->column;

    if (member->state != MEMBER_STALE || !member->identified || (member->home && !member->labelled))
        return false;
    if (now - watch->last_return[c] > RETURNS_FORGOTTEN)
        watch->returns[c] = 0;
    if (watch->returns[c] == MAX_RETURNS)
        return false;
    watch->returns[c]++;
    watch->last_return[c] = now;
    return true;
}

static const struct member *find_spare(const struct array *array, const struct member *member,
                                       const struct job_request *request)
{
    if (member->spare)
        return member;
    FOR_EACH_STANDBY (array, standby)
        if (standby->spare && !request->named[standby->path])
            return standby;
    return NULL;
}

static void fill_places(struct watch *watch)
{
    struct array *array = watch->array;
    struct job_request request = {.kind = JOB_REBUILD};
    int64_t now = loop_now(array->loop);
    bool any = false;

    FOR_EACH_MEMBER (array, member) {
        int64_t *since = &watch->out_since[member->column];
        const struct member *target = NULL;

        *since = member->serving ? 0 : *since ? *since : now;
        if (member->state == MEMBER_OK || now < watch->not_before || array->rebuild_declined)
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
        job_start_unattended(array, &request);
    }
}

static void move_failing(struct array *array)
{
    const struct member *spare = spare_for_move(array);
    struct job_request request = {.kind = JOB_REBUILD};

    FOR_EACH_MEMBER (array, member)
        if (spare && !array->job && member_is_failing(array, member)) {
            request.named[member->path] = request.named[spare->path] = true;
            job_start_unattended(array, &request);
        }
}

/* A wrong block is seldom alone, and each one that nobody has met is a loss that nobody counts. */
static void scrub_suspects(struct array *array)
{
    if (!members_suspect(array))
        return;
    log_line(LOG_NOTICE, "%s: starting a repairing scrub, since a member has had wrong blocks",
             array->spec.name);
    job_start_unattended(array, &(struct job_request){.kind = JOB_SCRUB, .repair = true});
    array->job->yields = true;
}

/* Members that are out come first, and then those that are failing. */
static void restore_redundancy(struct watch *watch)
{
    struct array *array = watch->array;

    fill_places(watch);
    if (array->job || members_out(array))
        return;
    if (!array->move_declined)
        move_failing(array);
    if (!array->job && !array->scrub_declined)
        scrub_suspects(array);
}

/* A scrub counts these for itself. */
static void note_bad_records(struct array *array)
{
    uint64_t *bad_copies = array->volume->cache.bad_copies;

    FOR_EACH_HOME (array, member) {
        if (bad_copies[member->column])
            member_flag_suspect(array, member, 0);
        bad_copies[member->column] = 0;
    }
}

/* A scrub or a sync ends when a member goes, and so makes way for its rebuild; unless paused. */
static void watch_beside_job(struct array *array)
{
    inspect_paths(array);
    if (array->job && array->job->paused && array->dropped &&
        (array->job->request.kind != JOB_REBUILD || array->job->moves))
        job_set_paused(array->job, false);
}

static bool is_there(struct disk *disk)
{
    struct disk_info unused;

    return !disk_look(disk, &unused);
}

/* The paths that are there though they were not, or the reverse, and the mounts that have come or
 * gone. It reads nothing, so that disks may sleep. */
static unsigned count_surprises(const struct array *array)
{
    unsigned count = 0;

    FOR_EACH_MEMBER (array, member) {
        count += !array->closing && is_there(member->disk) != member->readable;
        if (member->home && member->home != member->disk)
            count += !array->closing && is_there(member->home) != member->labelled;
        count += !array->closing && member_mount_has_changed(array, member);
    }
    return count;
}

static void call_roll(struct watch *watch)
{
    struct array *array = watch->array;
    int64_t now = loop_now(array->loop);

    if (now < watch->next_roll)
        return;
    watch->next_roll = now + MIN((now - watch->started) / 2, LONGEST_ROLL_GAP);

    unsigned surprises = count_surprises(array);

    if (surprises && surprises != watch->unexplained && !array->closing) {
        upkeep_look(array, LOOK_TO_SERVE);
        assemble_release(array);
        surprises = count_surprises(array);
    }
    watch->unexplained = surprises;
}

/* An array whose parity files are out of reach at the start cannot be told from a new one. */
static bool stays_new(struct watch *watch)
{
    const struct array *array = watch->array;
    int64_t now = loop_now(array->loop), patience = TIME_TO_CREATE;

    for (enum job_kind kind = JOB_SYNC; kind <= JOB_SCRUB; kind++)
        patience = MIN(patience, interval_of(array, kind) ?: patience);
    if (!text_is(array->snapshot, "state", "new"))
        watch->not_new_at = now;
    return now - watch->not_new_at >= patience;
}

/* No member need have failed for an array to be of no use. */
static void tell_if_idle(struct watch *watch)
{
    struct array *array = watch->array;
    const char *trouble = stays_new(watch)         ? "it has no label, so nothing is protected"
                          : exports_are_off(array) ? "its exports are off"
                                                   : NULL;

    if (trouble && !watch->idleness_told)
        array_event(array, EVENT_DEGRADED, NULL, "%s: %s", trouble,
                    text_at(array->snapshot, "advice"));
    watch->idleness_told = trouble;
}

static void tick(struct watch *watch)
{
    struct array *array = watch->array;
    struct volume *volume = array->volume;

    if (volume && volume->started && !array->halted) {
        volume_enter(volume);
        if (!array->job || array->job->request.kind != JOB_SCRUB)
            note_bad_records(array);
        if (journal_is_dirty(volume) || array->zones_dirty)
            journal_checkpoint(volume);
        if (array->job && !array->job_assembling && !array->halted)
            watch_beside_job(array);
        volume_leave(volume);
    }
    if (array->job)
        return;
    lock_take(array->loop, &array->lock);
    if (array->served && !array->closing && !array->job) {
        upkeep_look(array, LOOK_IN_PASSING);
        assemble_release(array);
        if (array->volume && !array->halted && !array->closing && !array->job)
            restore_redundancy(watch);
    } else if (!array->closing && !array->job) {
        call_roll(watch);
    }
    if (!array->closing && !array->job)
        tell_if_idle(watch);
    lock_give(&array->lock);
}

static void watch_main(void *arg)
{
    struct array *array = arg;
    int64_t now = loop_now(array->loop);
    struct watch watch = {.array = array, .started = now, .not_new_at = now};

    while (!array->closing) {
        int64_t next = loop_now(array->loop) + TICK;

        while (!array->closing && loop_wait(array->loop, &array->changed, next))
            continue;
        if (!array->closing)
            tick(&watch);
    }
    array_leave(array);
}

void array_watch(struct array *array)
{
    if (array->watched)
        return;
    array->watched = true;
    array_enter(array);
    loop_spawn(array->loop, watch_main, array);
}

void array_serve(struct array *array)
{
    array->served = is_served(&array->spec);
    if (array->served)
        array_watch(array);
}
