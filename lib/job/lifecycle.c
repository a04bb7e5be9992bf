/* Starting, controlling and ending jobs. */
#include "array/assemble.h"
#include "array/identify.h"
#include "array/labels.h"
#include "array/status.h"
#include "base/log.h"
#include "job/job.h"
#include "job/report.h"

#include <stdio.h>

static int (*const runners[])(struct job *job) = {
    [JOB_SYNC] = run_sync,       [JOB_SCRUB] = run_scrub,   [JOB_REBUILD] = run_rebuild,
    [JOB_DIFF] = run_diff,       [JOB_CREATE] = run_create, [JOB_FAIL] = run_fail,
    [JOB_DESTROY] = run_destroy,
};

static int check_array(struct job *job)
{
    const struct array *array = job->array;
    enum job_kind kind = job->request.kind;

    if (kind == JOB_CREATE || (kind == JOB_DESTROY && array->label && !array->locked_out))
        return 0;
    if (array->halted)
        return job_fail_with(job, &array->fault);
    if (array->label)
        return 0;

    char found[sizeof job->error.text / 2] = "";

    FOR_EACH_PARITY (array, member)
        snprintf(found + strlen(found), sizeof found - strlen(found), "%s%s: %s",
                 found[0] ? "; " : "", member->name, member->detail);
    return job_fail(job,
                    "array %s has no label on any parity member (%s). If it is new, run gpuraid "
                    "create %s; if not, reconnect its parity",
                    job->name, found, job->name);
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

static void look_again(struct array *array)
{
    array->job_assembling = true;
    assemble(array);
    status_publish(array);
    array->job_assembling = false;
    loop_wake(&array->changed);
}

static void job_main(void *arg)
{
    struct job *job = arg;
    struct array *array = job->array;

    lock_take(array->loop, &array->lock);
    array->disowned = job->request.kind == JOB_REBUILD ? job->request.wipe : NULL;
    look_again(array);
    array->disowned = NULL;
    if (!check_array(job) && runners[job->request.kind](job))
        job_fail_with(job, &array->fault);
    end_writes(job);

    struct ending ending = {.wrote = array->writing, .dropped = array->dropped};

    if (!array->closing && (job->accepted || array->writing))
        look_again(array);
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
    memcpy(job->name, array->spec.name, sizeof job->name);
    array->job = job;
    array->job_assembling = true;
    array_enter(array);
    loop_spawn(array->loop, job_main, job);
    return job;
}

/* Whether the resumed job does all that the request asks. */
static bool covers(const struct job *job, const struct job_request *request)
{
    bool covered = job->unattended && job->request.kind == request->kind &&
                   job->request.repair == request->repair && !request->accept_lost;

    for (unsigned c = 0; c < MAX_COLUMNS; c++)
        covered &= job->request.named[c] || !(request->named[c] || request->wipe[c]);
    return covered;
}

struct job *job_start(struct array *array, const struct job_request *request, struct error *error)
{
    struct job *job = array->job;

    if (job && !covers(job, request)) {
        error_fail(error, "array %s is busy with a %s; wait for it, or run gpuraid cancel %s",
                   job->name, job_word(job->request.kind), job->name);
        return NULL;
    }
    if (!job)
        job = job_new(array, request);
    job->references++;
    return job;
}

static void resume(void *arg)
{
    static const enum job_kind kinds[] = {
        [LABEL_JOB_SYNC] = JOB_SYNC,
        [LABEL_JOB_SCRUB] = JOB_SCRUB,
        [LABEL_JOB_REPAIR] = JOB_SCRUB,
        [LABEL_JOB_REBUILD] = JOB_REBUILD,
    };
    struct array *array = arg;

    lock_take(array->loop, &array->lock);
    if (!array->label && !array->job && !array->closing) {
        assemble(array);
        status_publish(array);
        assemble_release(array);
    }
    if (array->label && array->label->job && !array->halted && !array->job && !array->closing) {
        struct job_request request = {.kind = kinds[array->label->job],
                                      .repair = array->label->job == LABEL_JOB_REPAIR};

        FOR_EACH_MEMBER (array, member) {
            const struct entry *entry = entry_of(array, member);

            request.named[member->column] =
                (request.kind == JOB_SYNC && entry->flags & ENTRY_ACCEPTED) ||
                (request.kind == JOB_REBUILD && entry->state == ENTRY_REBUILDING);
        }
        log_line(LOG_NOTICE, "%s: resuming the %s", array->spec.name, job_word(request.kind));
        job_new(array, &request)->unattended = true;
    }
    lock_give(&array->lock);
    array_leave(array);
}

void job_resume_interrupted(struct array *array)
{
    array_enter(array);
    loop_spawn(array->loop, resume, array);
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
    free(job);
}

int array_control(struct array *array, enum job_control control, struct error *error)
{
    struct job *job = array->job;

    if (!job)
        return error_fail(error, "array %s is running no job; gpuraid status shows what it needs",
                          array->spec.name);
    job->paused = control == JOB_PAUSE;
    job->was_paused |= job->paused;
    job->cancelled |= control == JOB_CANCEL;
    loop_wake(&array->changed);
    if (control == JOB_CANCEL) {
        job->references++;
        job_wait(job, NEVER);
        job_release(job);
    }
    return 0;
}
