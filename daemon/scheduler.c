/* It keeps nothing between ticks, so a reload has nothing to tell it. */
#include "daemon/scheduler.h"

#include "job/request.h"

/* The time of day may be set at any moment, so nothing is gained by working out a longer sleep. */
#define TICK SECOND

static const enum job_kind kinds[] = {JOB_SYNC, JOB_SCRUB};

/* An array's first look tells when its jobs last ran, and resumes the one that was interrupted. */
static bool is_settled(const struct service *service)
{
    return service->env.compute && !service->adopting && !service->changing.held;
}

static bool may_start(const struct service *service)
{
    for (unsigned i = 0; i < service->array_count; i++)
        if (supervisor_activity(service->arrays[i].array) == ACTIVITY_ROUTINE)
            return false;
    return true;
}

/* The one that has waited longest, so that a short interval starves no other. */
static void start_most_overdue(struct service *service)
{
    int64_t earliest = loop_now(service->loop);
    struct supervisor *chosen = NULL;
    enum job_kind kind = JOB_NONE;

    for (unsigned i = 0; i < service->array_count; i++) {
        struct supervisor *array = service->arrays[i].array;

        for (size_t k = 0; k < COUNT_OF(kinds) && supervisor_activity(array) == ACTIVITY_NONE;
             k++) {
            int64_t due = supervisor_due(array, kinds[k]);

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

static void tell_of_pauses(const struct service *service, struct supervisor *array)
{
    for (unsigned i = 0; i < service->array_count; i++) {
        const struct supervisor *holder = service->arrays[i].array;

        if (holder == array || supervisor_activity(holder) == ACTIVITY_ROUTINE)
            for (size_t k = 0; k < COUNT_OF(kinds); k++)
                supervisor_tell_if_held(array, kinds[k], holder);
    }
}

static void tick(struct service *service)
{
    for (unsigned i = 0; i < service->array_count; i++) {
        supervisor_watch(service->arrays[i].array);
        tell_of_pauses(service, service->arrays[i].array);
    }
    if (may_start(service))
        start_most_overdue(service);
}

static void run(void *arg)
{
    struct service *service = arg;

    while (!service->stopping) {
        if (is_settled(service))
            tick(service);
        loop_wait(service->loop, &service->task_ended, loop_now(service->loop) + TICK);
    }
}

void scheduler_start(struct service *service)
{
    service_spawn(service, run, service);
}
