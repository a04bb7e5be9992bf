/* An array's own schedule. The daemon chooses among arrays, by supervisor_due(). */
#include "supervisor/private.h"
#include "supervisor/supervisor.h"

int64_t interval_of(const struct array *array, enum job_kind kind)
{
    return kind == JOB_SYNC ? array->spec.sync_every : array->spec.scrub_every;
}

/* It goes by the status, since the label is gone while the members are looked at. An array whose
 * labels are out of reach is tried all the same: they may be back. */
static bool has_work_for(const struct supervisor *supervisor, enum job_kind kind)
{
    const struct array_status *status = &supervisor->status;

    if (status->verdict.state == ARRAY_NEW)
        return false;
    return kind == JOB_SYNC || supervisor->array->layout->thin || status->last_sync ||
           !status->labelled;
}

int64_t supervisor_due(struct supervisor *supervisor, enum job_kind kind)
{
    struct array_status *status = &supervisor->status;
    struct moment moment = {loop_now(supervisor->loop), loop_wall(supervisor->loop)};
    int64_t every = interval_of(supervisor->array, kind);

    if (!every || !has_work_for(supervisor, kind))
        return NEVER;
    return timetable_due(&status->history[kind].timetable, every,
                         kind == JOB_SYNC ? status->last_sync : status->last_scrub, moment);
}
