/* The jobs that the daemon starts unasked: those that are scheduled, and those that it resumes. */
#include "job/shape.h"
#include "job/steps.h"
#include "membership/health.h"
#include "membership/member.h"
#include "membership/probe.h"
#include "runtime/log.h"
#include "supervisor/private.h"
#include "supervisor/supervisor.h"

/* A schedule may be held back for this long, or for its interval, before that is news. */
#define LONG_PAUSE (86400 * SECOND)

void job_start_scheduled(struct supervisor *supervisor, enum job_kind kind)
{
    struct array *array = supervisor->array;
    log_line(LOG_INFO, "%s: starting the scheduled %s", array->spec.name, job_word(kind));
    job_start_unattended(supervisor, &(struct job_request){.kind = kind});
    supervisor->job->scheduled = true;
}

void supervisor_tell_if_held(struct supervisor *supervisor, enum job_kind kind,
                             const struct supervisor *holder)
{
    struct array *array = supervisor->array;
    const struct job *job = holder->job;
    int64_t *told = &supervisor->status.history[kind].pause_told;

    if (!job || !job->paused || *told == job->paused_at ||
        MAX(supervisor_due(supervisor, kind), job->paused_at) >
            loop_now(array->loop) - MIN(interval_of(array, kind), LONG_PAUSE))
        return;
    *told = job->paused_at;
    array_event_with(array, EVENT_JOB_FAILED, NULL, advise(holder->array, ADVISE_RESUME, NULL),
                     "the scheduled %s is overdue, since a %s of %s is paused", job_word(kind),
                     job_word(job->request.kind), job->name);
}

enum activity supervisor_activity(const struct supervisor *supervisor)
{
    const struct job *job = supervisor->job;

    if (supervisor->resuming || (job && job->unattended &&
                                 (job->request.kind == JOB_SYNC || job->request.kind == JOB_SCRUB)))
        return ACTIVITY_ROUTINE;
    return job ? ACTIVITY_OTHER : ACTIVITY_NONE;
}

/* A new parity is out until the grow has rebuilt it. */
void job_resume_shape(struct supervisor *supervisor)
{
    const struct array *array = supervisor->array;
    enum job_kind kind = shape_unfinished(array->label);

    if (!kind || supervisor->job || supervisor->closing || supervisor->shape_declined ||
        array->view->suspended || array->view->read_only ||
        (supervisor->volume.served && !array->view->online))
        return;
    FOR_EACH_MEMBER (array, member)
        if (member->state != MEMBER_OK &&
            !(kind == JOB_GROW && is_new_parity(array, member) && member->readable))
            return;
    log_line(LOG_NOTICE, "%s: resuming the %s", array->spec.name, job_word(kind));
    job_start_unattended(supervisor, &(struct job_request){.kind = kind});
}

static void resume(void *arg)
{
    static const enum job_kind kinds[] = {
        [LABEL_JOB_SYNC] = JOB_SYNC,
        [LABEL_JOB_SCRUB] = JOB_SCRUB,
        [LABEL_JOB_REPAIR] = JOB_SCRUB,
        [LABEL_JOB_REBUILD] = JOB_REBUILD,
    };
    struct supervisor *supervisor = arg;
    struct array *array = supervisor->array;

    lock_take(array->loop, &supervisor->lock);
    if (!array->label && !supervisor->job && !supervisor->closing) {
        upkeep_look(supervisor, LOOK_TO_SERVE, (struct waivers){0});
        members_release(array);
    }
    if (array->label && array->label->job && !array->view->suspended && !supervisor->job &&
        !supervisor->closing) {
        struct job_request request = {.kind = kinds[array->label->job],
                                      .repair = array->label->job == LABEL_JOB_REPAIR};

        FOR_EACH_MEMBER (array, member) {
            const struct entry *entry = entry_of(array, member);

            request.named[member->path] =
                (request.kind == JOB_SYNC && entry->flags & ENTRY_ACCEPTED) ||
                (request.kind == JOB_REBUILD && entry->state == ENTRY_REBUILDING);
        }
        if (request.kind == JOB_REBUILD)
            replace_resume(array, &request);
        log_line(LOG_NOTICE, "%s: resuming the %s", array->spec.name, job_word(request.kind));
        job_start_unattended(supervisor, &request);
        supervisor->job->yields = array->view->online && request.repair && members_suspect(array);
    }
    job_resume_shape(supervisor);
    supervisor->resuming = false;
    lock_give(&supervisor->lock);
    supervisor_leave(supervisor);
}

void job_resume_interrupted(struct supervisor *supervisor)
{
    supervisor->resuming = true;
    supervisor_enter(supervisor);
    loop_spawn(supervisor->loop, resume, supervisor);
}
