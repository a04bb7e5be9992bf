/* Starting, controlling and ending jobs. */
#include "assembly/assemble.h"
#include "job/read_only.h"
#include "job/shape.h"
#include "job/steps.h"
#include "journal/log.h"
#include "membership/label_notes.h"
#include "membership/listed.h"
#include "membership/member.h"
#include "membership/probe.h"
#include "membership/quorum.h"
#include "supervisor/private.h"
#include "supervisor/supervisor.h"

static int (*const runners[])(struct job *job) = {
    [JOB_SYNC] = run_sync,       [JOB_SCRUB] = run_scrub,         [JOB_REBUILD] = run_rebuild,
    [JOB_DIFF] = run_diff,       [JOB_CREATE] = run_create,       [JOB_FAIL] = run_fail,
    [JOB_DESTROY] = run_destroy, [JOB_ADD_SPARE] = run_add_spare, [JOB_PUT_BACK] = run_put_back,
    [JOB_RELEASE] = run_release, [JOB_REPLACE] = run_replace,     [JOB_GROW] = run_grow,
    [JOB_RETIRE] = run_retire,
};

int job_fail_as_status(struct supervisor *supervisor, const char *format, ...)
{
    const struct error *advice = &supervisor->status.verdict.advice;
    struct error error;
    va_list args;

    va_start(args, format);
    error_vadvise(&error, advice->advice, format, args);
    va_end(args);

    size_t used = strlen(error.text);

    snprintf(error.text + used, sizeof error.text - used, "%s", advice->text);
    return job_fail_with(supervisor->job, &error);
}

static bool unmakes(const struct job *job)
{
    return job->request.kind == JOB_CREATE || job->request.kind == JOB_DESTROY;
}

static int check_array(struct supervisor *supervisor)
{
    struct job *job = supervisor->job;
    const struct array *array = job->array;
    enum job_kind kind = job->request.kind;

    if (kind == JOB_CREATE || (kind == JOB_RELEASE && !array->view->locked_out) ||
        (kind == JOB_DESTROY && array->label && !array->view->locked_out))
        return 0;
    if (array->view->suspended)
        return kind == JOB_FAIL && array->view->lacks_quorum
                   ? 0
                   : job_fail_with(job, &array->view->fault);
    if (array->label && !array->view->online && (!array->layout->bare_data || array->label->live))
        return job_refuse_absences(job)
                   ? -1
                   : job_fail_as_status(supervisor, "array %s cannot start: ", job->name);
    /* It would make the absent ones stale, and the volume could not start when they return. */
    if (array->label && kind == JOB_SCRUB && array->spec.export && members_out(array) > array->m)
        return job_fail_as_status(supervisor, "array %s cannot be scrubbed yet: ", job->name);
    if (array->label)
        return 0;

    char found[sizeof job->error.text / 2] = "";

    FOR_EACH_METADEV (array, member)
        snprintf(found + strlen(found), sizeof found - strlen(found), "%s%s: %s",
                 found[0] ? "; " : "", member->name, member->detail);
    return job_refuse(job, ADVISE_CREATE_OR_RECONNECT, NULL,
                      "array %s has no label on any parity member (%s)", job->name, found);
}

/* A scrub would make an absent member stale, and keep a rebuild waiting. It repairs only a volume:
 * in a member of an offline array, an edit through mmap can pass for damage, and nobody is here to
 * say so. */
static int fit_unattended_scrub(struct supervisor *supervisor)
{
    struct job *job = supervisor->job;
    const struct array *array = job->array;

    if (!job->unattended || job->request.kind != JOB_SCRUB)
        return 0;
    if (members_out(array))
        return job_fail_as_status(supervisor,
                                  "a member of %s is out, and comes first: ", job->name);
    if (job->scheduled)
        job->request.repair = array->view->online;
    return 0;
}

/* A job that was stopped or has failed stays in the label, to be resumed. */
static void end_writes(struct job *job)
{
    struct array *array = job->array;

    if (job->in_label && array->label && (!job->failed || job->cancelled))
        label_note_job(array, LABEL_JOB_NONE);
    if (array->view->writing && labels_advance(array))
        job_fail_with(job, &array->view->fault);
}

static void look_again(struct supervisor *supervisor, enum look look, struct waivers waivers)
{
    supervisor->job_assembling = true;
    upkeep_look(supervisor, look, waivers);
    supervisor->job_assembling = false;
    gate_open(&supervisor->volume.gate);
    loop_wake(&supervisor->changed);
}

static void set_job(struct supervisor *supervisor, struct job *job)
{
    supervisor->job = job;
    supervisor->array->saved->in_job = supervisor->array->policy->in_job = job;
}

/* Takes the request's paths from the configuration's to the array's. False if it names a key that
 * is no member, which is then in `stranger`. */
static bool bind_members(struct job *job, const struct job_request *listed, char *stranger,
                         size_t size)
{
    const struct array *array = job->array;
    const struct array_spec *spec = &array->listed;
    struct job_request *request = &job->request;
    bool bound = true;

    if (!listed->as_listed || !array->layout->bare_data)
        return true;
    memset(request->named, false, sizeof request->named);
    memset(request->wipe, false, sizeof request->wipe);
    for (unsigned path = 0; path < spec->k + spec->m; path++) {
        char key[sizeof array->members->name];

        spec_key(spec->layout, spec->k, spec->m, path, key, sizeof key);

        int own = array_path_of(array, key);

        request->wipe_keys[key_number(spec, path)] = listed->wipe[path];
        if (listed->kind == JOB_GROW || !(listed->named[path] || listed->wipe[path]))
            continue;
        if (own < 0) {
            snprintf(stranger, size, "%s", key);
            bound = false;
            continue;
        }
        request->named[own] = listed->named[path];
        request->wipe[own] = listed->wipe[path];
    }
    return bound;
}

static void work(struct supervisor *supervisor)
{
    struct job *job = supervisor->job;
    struct array *array = job->array;
    enum job_kind kind = job->request.kind;
    struct waivers waivers = {kind == JOB_REBUILD ? job->request.wipe : NULL,
                              kind == JOB_REBUILD && !job->unattended, kind == JOB_CREATE,
                              kind == JOB_REPLACE && !job->unattended ? job->request.named : NULL,
                              kind == JOB_SYNC ? job->request.named : NULL};

    if (unmakes(job) && supervisor->volume.connections) {
        supervisor->job_assembling = false;
        job_fail(job, "array %s exists and has clients; disconnect them first", job->name);
        return;
    }

    struct job_request listed = job->request;
    enum look look = unmakes(job) ? LOOK_ONLY : kind == JOB_DIFF ? LOOK_TO_SERVE : LOOK_TO_WORK;
    char stranger[sizeof array->members->name];

    /* The waivers are by path too, so the array must have its shape before they count. */
    if (!array->label && (kind == JOB_REBUILD || kind == JOB_REPLACE) && listed.as_listed)
        assemble_fit(array, kind == JOB_REPLACE);
    bind_members(job, &listed, stranger, sizeof stranger);
    look_again(supervisor, look, waivers);
    if (!bind_members(job, &listed, stranger, sizeof stranger)) {
        job_refuse(job, ADVISE_SEE_STATUS, NULL, "%s is listed, but is no member of %s", stranger,
                   job->name);
        job->error.outcome = OUTCOME_USAGE;
        return;
    }
    /* The volume has run only to finish what an export had left in the journal. */
    if (kind == JOB_RELEASE && array->view->online && !is_served(&array->spec))
        look_again(supervisor, LOOK_ONLY, waivers);
    array_note_job_start(array);
    saved_begin_anew(array);
    if (!check_array(supervisor) && !read_only_check_job(job) &&
        !fit_unattended_scrub(supervisor) && runners[kind](job))
        job_fail_with(job, &array->view->fault);
    while (job->goes_on) {
        job->goes_on = false;
        look_again(supervisor, LOOK_TO_WORK, waivers);
        array_note_job_start(array);
        if (job_stop_if_told(job) || check_array(supervisor) || read_only_check_job(job) ||
            runners[kind](job) || (!job->goes_on && log_begin_writes(array)))
            job_fail_with(job, &array->view->fault);
    }
    if (kind == JOB_DESTROY && !job->failed)
        supervisor->reported = (struct reported){0};
    /* A change of shape that has failed may have left the volume stopped, or clients waiting. */
    if (array->view->online)
        gate_open(&supervisor->volume.gate);
    copies_after_job(job);
    mirrors_after_job(job);
    end_writes(job);
}

static void job_main(void *arg)
{
    struct supervisor *supervisor = arg;
    struct job *job = supervisor->job;
    struct array *array = job->array;

    lock_take(array->loop, &supervisor->lock);
    work(supervisor);

    struct ending ending = {.wrote =
                                job->in_label || (array->view->writing && !array->view->online),
                            .dropped = array->view->dropped};

    bool declined = job->cancelled && job->failed;

    if (job->moves)
        supervisor->moves_declined = declined ? array->view->failings + 1 : 0;
    else if (job->request.kind == JOB_REBUILD)
        supervisor->rebuild_declined = declined;
    if (job->request.kind == JOB_SCRUB && job->accepted && !job->displaced)
        supervisor->scrub_declined =
            job->failed && !array->view->dropped && !array->view->suspended;
    if ((job->request.kind == JOB_GROW || job->request.kind == JOB_RETIRE) && !job->request.dry_run)
        supervisor->shape_declined =
            job->failed && !job->awaits_member && !array->view->suspended && !array->view->dropped;
    report_refusal(supervisor);
    /* Even a create that is refused has reset what was known of the array. */
    if (!supervisor->closing && (job->accepted || job->request.kind == JOB_CREATE ||
                                 array->view->writing || supervisor->volume.served))
        look_again(supervisor, supervisor->volume.served ? LOOK_TO_SERVE : LOOK_ONLY,
                   (struct waivers){0});
    gate_open(&supervisor->volume.gate);
    report_ending(supervisor, &ending);
    members_release(array);
    lock_give(&supervisor->lock);
    set_job(supervisor, NULL);
    job->array = NULL;
    job_accept(job);
    job_release(job);
    supervisor_leave(supervisor);
}

static struct job *job_new(struct supervisor *supervisor, const struct job_request *request)
{
    struct array *array = supervisor->array;
    struct job *job = NEW(struct job, 1);

    job->array = array;
    job->loop = array->loop;
    job->request = *request;
    job->references = 1;
    job->started = loop_now(array->loop);
    job->volume = &supervisor->volume;
    job->closing = supervisor->closing;
    memcpy(job->name, array->spec.name, sizeof job->name);
    job->trace = request->traced ? NEW(struct trace, 1) : NULL;
    set_job(supervisor, job);
    supervisor->job_assembling = true;
    supervisor_enter(supervisor);
    loop_spawn(supervisor->loop, job_main, supervisor);
    return job;
}

/* Whether the resumed job does all that the request asks. A scheduled sync may have passed over an
 * edit that was made since it began. */
static bool covers(const struct job *job, const struct job_request *request)
{
    bool same_kind = job->request.kind == request->kind ||
                     (job->moves && request->kind == JOB_REPLACE) ||
                     (job->request.kind == JOB_REPLACE && request->kind == JOB_REBUILD);
    bool covered = job->unattended && !job->scheduled && same_kind &&
                   job->request.repair == request->repair && !request->accept_lost &&
                   !request->no_save && !request->dry_run && request->kind != JOB_RETIRE;

    /* Their paths can be compared only if the array has all that is listed. */
    covered &= !request->as_listed || !job->array->layout->bare_data ||
               job->array->listed.k == job->array->k ||
               !(memchr(request->named, true, MAX_PATHS) || memchr(request->wipe, true, MAX_PATHS));
    for (unsigned c = 0; c < MAX_PATHS; c++)
        covered &= job->request.named[c] || !(request->named[c] || request->wipe[c]);
    return covered;
}

void job_displace(struct supervisor *supervisor)
{
    while (supervisor->job && supervisor->job->yields) {
        struct job *job = supervisor->job;

        job->displaced = true;
        job->references++;
        loop_wake(&job->controls);
        job_wait(job, NEVER);
        job_release(job);
    }
}

struct job *job_start(struct supervisor *supervisor, const struct job_request *request,
                      struct error *error)
{
    struct array *array = supervisor->array;
    supervisor_enter(supervisor);
    job_displace(supervisor);
    supervisor_leave(supervisor);

    struct job *job = supervisor->job;

    if (supervisor->closing) {
        error_fail(error, "array %s is being stopped", array->spec.name);
        return NULL;
    }
    if (job && !covers(job, request)) {
        error_advise(error, advise(array, ADVISE_WAIT_OR_CANCEL, NULL),
                     "array %s is busy with a %s%s", job->name, job->scheduled ? "scheduled " : "",
                     job_word(job->request.kind));
        return NULL;
    }
    if (!job)
        job = job_new(supervisor, request);
    else if (request->traced && !job->trace)
        job->trace = NEW(struct trace, 1);
    job->references++;
    return job;
}

void job_start_unattended(struct supervisor *supervisor, const struct job_request *request)
{
    job_new(supervisor, request)->unattended = true;
}

int supervisor_control(struct supervisor *supervisor, enum job_control control, struct error *error)
{
    struct array *array = supervisor->array;
    struct job *job = supervisor->job;

    if (!job)
        return error_advise(error, advise(array, ADVISE_SEE_NEEDS, NULL),
                            "array %s is running no job", array->spec.name);
    job->cancelled |= control == JOB_CANCEL;
    job_set_paused(job, control == JOB_PAUSE);
    if (control == JOB_CANCEL) {
        job->references++;
        job_wait(job, NEVER);
        job_release(job);
    }
    return 0;
}
