/* The jobs that the daemon starts unasked: those that are scheduled, and those that it resumes. */
#include "array/assemble.h"
#include "array/health.h"
#include "array/schedule.h"
#include "base/log.h"
#include "job/job.h"
#include "volume/upkeep.h"

/* A schedule may be held back for this long, or for its interval, before that is news. */
#define LONG_PAUSE (86400 * SECOND)

void job_start_scheduled(struct array *array, enum job_kind kind)
{
    log_line(LOG_INFO, "%s: starting the scheduled %s", array->spec.name, job_word(kind));
    job_start_unattended(array, &(struct job_request){.kind = kind});
    array->job->scheduled = true;
}

void array_tell_if_held(struct array *array, enum job_kind kind, const struct array *holder)
{
    const struct job *job = holder->job;
    int64_t *told = &array->history[kind].pause_told;

    if (!job || !job->paused || *told == job->paused_at ||
        MAX(array_due(array, kind), job->paused_at) >
            loop_now(array->loop) - MIN(interval_of(array, kind), LONG_PAUSE))
        return;
    *told = job->paused_at;
    array_event(array, EVENT_JOB_FAILED, NULL,
                "the scheduled %s is overdue, since a %s of %s is paused; run gpuraid resume %s",
                job_word(kind), job_word(job->request.kind), job->name, job->name);
}

enum activity array_activity(const struct array *array)
{
    const struct job *job = array->job;

    if (array->resuming || (job && job->unattended && job->request.kind != JOB_REBUILD))
        return ACTIVITY_ROUTINE;
    return job ? ACTIVITY_OTHER : ACTIVITY_NONE;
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
        upkeep_look(array, LOOK_TO_SERVE);
        assemble_release(array);
    }
    if (array->label && array->label->job && !array->halted && !array->job && !array->closing) {
        struct job_request request = {.kind = kinds[array->label->job],
                                      .repair = array->label->job == LABEL_JOB_REPAIR};

        FOR_EACH_MEMBER (array, member) {
            const struct entry *entry = entry_of(array, member);

            request.named[member->path] =
                (request.kind == JOB_SYNC && entry->flags & ENTRY_ACCEPTED) ||
                (request.kind == JOB_REBUILD && entry->state == ENTRY_REBUILDING);
        }
        log_line(LOG_NOTICE, "%s: resuming the %s", array->spec.name, job_word(request.kind));
        job_start_unattended(array, &request);
        array->job->yields = array->volume && request.repair && members_suspect(array);
    }
    array->resuming = false;
    lock_give(&array->lock);
    array_leave(array);
}

void job_resume_interrupted(struct array *array)
{
    array->resuming = true;
    array_enter(array);
    loop_spawn(array->loop, resume, array);
}
