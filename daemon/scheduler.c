/* It keeps nothing between ticks, so a reload has nothing to tell it. */
#include "daemon/scheduler.h"

/* The time of day may be set at any moment, so nothing is gained by working out a longer sleep. */
#define TICK SECOND

/* An array's first look tells when its jobs last ran, and resumes the one that was interrupted. */
static bool may_start(const struct service *service)
{
    if (!service->env.compute || service->adopting || service->changing.held)
        return false;
    for (unsigned i = 0; i < service->array_count; i++)
        if (array_activity(service->arrays[i].array) == ACTIVITY_ROUTINE)
            return false;
    return true;
}

/* The one that has waited longest, so that a short interval starves no other. */
static void start_most_overdue(struct service *service)
{
    static const enum job_kind kinds[] = {JOB_SYNC, JOB_SCRUB};
    int64_t earliest = loop_now(service->loop);
    struct array *chosen = NULL;
    enum job_kind kind = JOB_NONE;

    for (unsigned i = 0; i < service->array_count; i++) {
        struct array *array = service->arrays[i].array;

        for (size_t k = 0; k < COUNT_OF(kinds) && array_activity(array) == ACTIVITY_NONE; k++) {
            int64_t due = array_due(array, kinds[k]);

            if (due >= earliest)
                continue;
            earliest = due;
            chosen = array;
            kind = kinds[k];
        }
    }
    if (chosen)
        job_start_scheduled(chosen, kind);
}

static void run(void *arg)
{
    struct service *service = arg;

    while (!service->stopping) {
        if (may_start(service))
            start_most_overdue(service);
        loop_wait(service->loop, &service->task_ended, loop_now(service->loop) + TICK);
    }
}

void scheduler_start(struct service *service)
{
    service_spawn(service, run, service);
}
