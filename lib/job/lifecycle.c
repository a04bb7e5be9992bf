/* Starting, controlling and ending jobs. */
#include "array/assemble.h"
#include "array/identify.h"
#include "array/labels.h"
#include "array/member.h"
#include "array/status.h"
#include "array/twin.h"
#include "job/copies_keep.h"
#include "job/read_only.h"
#include "job/report.h"
#include "job/twin_keep.h"
#include "volume/upkeep.h"

#include <stdio.h>

static int run_live_diff(struct job *job)
{
    job_warn(job,
             "every write to %s updates its parity, so nothing can differ but by damage; gpuraid "
             "scrub finds that",
             job->name);
    return 0;
}

/* For each kind: while no volume runs, and while one does. */
static int (*const runners[][2])(struct job *job) = {
    [JOB_SYNC] = {run_sync, run_live_sync},
    [JOB_SCRUB] = {run_scrub, run_live_scrub},
    [JOB_REBUILD] = {run_rebuild, run_live_rebuild},
    [JOB_DIFF] = {run_diff, run_live_diff},
    [JOB_CREATE] = {run_create, run_create},
    [JOB_FAIL] = {run_fail, run_live_fail},
    [JOB_DESTROY] = {run_destroy, run_destroy},
    [JOB_ADD_SPARE] = {run_add_spare, run_add_spare},
    [JOB_PUT_BACK] = {run_put_back, run_put_back},
    [JOB_RELEASE] = {run_release, run_release},
};

static bool unmakes(const struct job *job)
{
    return job->request.kind == JOB_CREATE || job->request.kind == JOB_DESTROY;
}

static int check_array(struct job *job)
{
    const struct array *array = job->array;
    enum job_kind kind = job->request.kind;

    if (kind == JOB_CREATE || (kind == JOB_RELEASE && !array->locked_out) ||
        (kind == JOB_DESTROY && array->label && !array->locked_out))
        return 0;
    if (array->halted)
        return kind == JOB_FAIL && array->awaits_fail ? 0 : job_fail_with(job, &array->fault);
    if (array->label && !array->volume && (is_striped(array) || array->label->live))
        return job_refuse_absences(job)
                   ? -1
                   : job_fail(job, "array %s cannot start: %s", job->name,
                              json_string_value(json_object_get(array->snapshot, "advice")));
    /* It would make the absent ones stale, and the volume could not start when they return. */
    if (array->label && kind == JOB_SCRUB && array->spec.export && members_out(array) > array->m)
        return job_fail(job, "array %s cannot be scrubbed yet: %s", job->name,
                        json_string_value(json_object_get(array->snapshot, "advice")));
    if (array->label)
        return 0;

    char found[sizeof job->error.text / 2] = "";

    FOR_EACH_HOME (array, member)
        snprintf(found + strlen(found), sizeof found - strlen(found), "%s%s: %s",
                 found[0] ? "; " : "", member->name, member->detail);
    return job_fail(job,
                    "array %s has no label on any parity member (%s). If it is new, run gpuraid "
                    "create %s; if not, reconnect its parity",
                    job->name, found, job->name);
}

/* A scrub would make an absent member stale, and keep a rebuild waiting. It repairs only a volume:
 * in a direct member, an edit through mmap can pass for damage, and nobody is here to say so. */
static int fit_unattended_scrub(struct job *job)
{
    const struct array *array = job->array;

    if (!job->unattended || job->request.kind != JOB_SCRUB)
        return 0;
    if (members_out(array))
        return job_fail(job, "a member of %s is out, and comes first: %s", job->name,
                        json_string_value(json_object_get(array->snapshot, "advice")));
    if (job->scheduled)
        job->request.repair = array->volume;
    return 0;
}

/* A job that was stopped or has failed stays in the label, to be resumed. */
static void end_writes(struct job *job)
{
    struct array *array = job->array;

    if (job->in_label && (!job->failed || job->cancelled)) {
        array->label->job = LABEL_JOB_NONE;
        array->label->job_row = 0;
    }
    if (array->writing && labels_advance(array))
        job_fail_with(job, &array->fault);
}

static void look_again(struct array *array, enum look look)
{
    array->job_assembling = true;
    if (array->volume)
        twins_look(array);
    upkeep_look(array, look);
    array->job_assembling = false;
    loop_wake(&array->changed);
}

static void work(struct job *job)
{
    struct array *array = job->array;
    enum job_kind kind = job->request.kind;

    if (unmakes(job) && array->exports_open) {
        array->job_assembling = false;
        job_fail(job, "array %s exists and has clients; disconnect them first", job->name);
        return;
    }
    array->disowned = kind == JOB_REBUILD ? job->request.wipe : NULL;
    array->gives_up_twins = kind == JOB_REBUILD && !job->unattended;
    look_again(array, unmakes(job) ? LOOK_ONLY : kind == JOB_DIFF ? LOOK_TO_SERVE : LOOK_TO_WORK);
    array->disowned = NULL;
    array->gives_up_twins = false;
    array->dropped = false;
    saved_begin_anew(array);
    if (!check_array(job) && !read_only_check_job(job) && !fit_unattended_scrub(job) &&
        runners[kind][array->volume || (kind == JOB_FAIL && array->awaits_fail)](job))
        job_fail_with(job, &array->fault);
    copies_after_job(job);
    twins_after_job(job);
    end_writes(job);
}

static void job_main(void *arg)
{
    struct job *job = arg;
    struct array *array = job->array;

    lock_take(array->loop, &array->lock);
    work(job);

    struct ending ending = {.wrote = job->in_label || (array->writing && !array->volume),
                            .dropped = array->dropped};

    if (job->request.kind == JOB_REBUILD && !array->closing)
        *(job->moves ? &array->move_declined : &array->rebuild_declined) =
            job->cancelled && job->failed;
    if (job->request.kind == JOB_SCRUB && job->accepted && !job->displaced)
        array->scrub_declined = job->failed && !array->dropped && !array->halted;
    report_refusal(job);
    if (!array->closing && (job->accepted || array->writing || array->served))
        look_again(array, array->served ? LOOK_TO_SERVE : LOOK_ONLY);
    report_ending(job, &ending);
    assemble_release(array);
    lock_give(&array->lock);
    array->job = NULL;
    job->array = NULL;
    job_accept(job);
    job_release(job);
    array_leave(array);
}

static struct job *job_new(struct array *array, const struct job_request *request)
{
    struct job *job = NEW(struct job, 1);

    job->array = array;
    job->loop = array->loop;
    job->request = *request;
    job->references = 1;
    job->started = loop_now(array->loop);
    job->warnings = json_array();
    job->actions = json_array();
    memcpy(job->array_name, array->spec.name, sizeof job->array_name);
    memcpy(job->name, array->word, sizeof job->name);
    job->trace = request->traced ? NEW(struct trace, 1) : NULL;
    array->job = job;
    array->job_assembling = true;
    array_enter(array);
    loop_spawn(array->loop, job_main, job);
    return job;
}

/* Whether the resumed job does all that the request asks. A scheduled sync may have passed over an
 * edit that was made since it began. */
static bool covers(const struct job *job, const struct job_request *request)
{
    bool covered = job->unattended && !job->scheduled && job->request.kind == request->kind &&
                   job->request.repair == request->repair && !request->accept_lost &&
                   !request->no_save;

    for (unsigned c = 0; c < MAX_PATHS; c++)
        covered &= job->request.named[c] || !(request->named[c] || request->wipe[c]);
    return covered;
}

void job_displace(struct array *array)
{
    while (array->job && array->job->yields) {
        struct job *job = array->job;

        job->displaced = true;
        job->references++;
        loop_wake(&array->changed);
        job_wait(job, NEVER);
        job_release(job);
    }
}

struct job *job_start(struct array *array, const struct job_request *request, struct error *error)
{
    array_enter(array);
    job_displace(array);
    array_leave(array);

    struct job *job = array->job;

    if (array->closing) {
        error_fail(error, "array %s is being stopped", array->word);
        return NULL;
    }
    if (job && !covers(job, request)) {
        error_fail(error, "array %s is busy with a %s%s; wait for it, or run gpuraid cancel %s",
                   job->name, job->scheduled ? "scheduled " : "", job_word(job->request.kind),
                   job->name);
        return NULL;
    }
    if (!job)
        job = job_new(array, request);
    else if (request->traced && !job->trace)
        job->trace = NEW(struct trace, 1);
    job->references++;
    return job;
}

void job_start_unattended(struct array *array, const struct job_request *request)
{
    job_new(array, request)->unattended = true;
}

bool job_wait_accepted(struct job *job, int64_t deadline)
{
    while (!job->accepted && loop_wait(job->loop, &job->waiters, deadline))
        continue;
    return job->accepted;
}

bool job_wait(struct job *job, int64_t deadline)
{
    while (job->array && loop_wait(job->loop, &job->waiters, deadline))
        continue;
    return !job->array;
}

void job_release(struct job *job)
{
    if (--job->references)
        return;
    for (unsigned c = 0; c < MAX_DATA; c++)
        ranges_clear(&job->lost[c]);
    json_decref(job->warnings);
    json_decref(job->actions);
    json_decref(job->report);
    free(job->trace);
    free(job);
}

int array_control(struct array *array, enum job_control control, struct error *error)
{
    struct job *job = array->job;

    if (!job)
        return error_fail(error, "array %s is running no job; gpuraid status shows what it needs",
                          array->spec.name);
    job->cancelled |= control == JOB_CANCEL;
    job_set_paused(job, control == JOB_PAUSE);
    if (control == JOB_CANCEL) {
        job->references++;
        job_wait(job, NEVER);
        job_release(job);
    }
    return 0;
}
