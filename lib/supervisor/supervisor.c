#include "supervisor/supervisor.h"

#include "assembly/assemble.h"
#include "membership/lease.h"
#include "membership/probe.h"
#include "supervisor/private.h"

void supervisor_enter(struct supervisor *supervisor)
{
    supervisor->callers++;
}

void supervisor_leave(struct supervisor *supervisor)
{
    supervisor->callers--;
    loop_wake(&supervisor->changed);
}

/* A member can fail under a client or a job at any time. With no label, an assembly is under way,
 * and will publish what it finds. */
static void observe(void *arg)
{
    struct supervisor *supervisor = arg;
    struct array *array = supervisor->array;

    while (!supervisor->closing) {
        if (supervisor->status_epoch != array->view->epoch && array->label)
            status_publish(supervisor);
        loop_wait(supervisor->loop, array_watchers(array), NEVER);
    }
    supervisor_leave(supervisor);
}

struct supervisor *supervisor_new(struct array_env *env, const struct array_spec *spec)
{
    struct supervisor *supervisor = NEW(struct supervisor, 1);

    supervisor->loop = env->io.loop;
    supervisor->array = supervisor->volume.array = array_open(env, spec);
    status_reset(supervisor);
    supervisor_enter(supervisor);
    loop_spawn(supervisor->loop, observe, supervisor);
    return supervisor;
}

void supervisor_free(struct supervisor *supervisor)
{
    struct volume *volume = &supervisor->volume;

    supervisor->closing = volume->closing = true;
    if (supervisor->job) {
        supervisor->job->closing = true;
        loop_wake(&supervisor->job->controls);
    }
    loop_wake(&supervisor->changed);
    loop_wake(array_watchers(supervisor->array));
    lease_stop_waiting(supervisor->array);
    while (supervisor->callers || volume->connections)
        loop_wait(supervisor->loop, supervisor->callers ? &supervisor->changed : &volume->idle,
                  NEVER);
    volume_stop(volume);
    array_close(supervisor->array);
    status_free(&supervisor->status);
    free(supervisor);
}

const struct array *supervisor_array(const struct supervisor *supervisor)
{
    return supervisor->array;
}

struct volume *supervisor_volume(struct supervisor *supervisor)
{
    return &supervisor->volume;
}

static void replace_spec(struct supervisor *supervisor, const struct array_spec *spec)
{
    supervisor_enter(supervisor);
    job_displace(supervisor);
    lock_take(supervisor->loop, &supervisor->lock);
    volume_stop(&supervisor->volume);
    supervisor->volume.served &= is_served(spec);
    supervisor->refusal.outcome = OUTCOME_OK;
    array_respecify(supervisor->array, spec);
    status_reset(supervisor);
    lock_give(&supervisor->lock);
    supervisor_leave(supervisor);
}

static void take_limits(struct array_spec *own, const struct array_spec *spec)
{
    own->max_change = spec->max_change;
    own->rate_limit = spec->rate_limit;
    own->lease = spec->lease;
    own->spare_delay = spec->spare_delay;
    own->sync_every = spec->sync_every;
    own->scrub_every = spec->scrub_every;
}

/* Their exports would stop, with every other. */
static int refuse_moved_keys(const struct array *array, const struct array_spec *spec,
                             struct error *error)
{
    FOR_EACH_BARE_DATA (array, member)
        for (unsigned c = 0; member->state == MEMBER_OK && c < spec->k; c++)
            if (c != member->index && *spec->path[c] && !strcmp(spec->path[c], member->disk->path))
                return error_set(error, OUTCOME_USAGE,
                                 "data%u (%s) is %s of %s, and a member keeps its key", c + 1,
                                 spec->path[c], member->name, spec->name);
    return 0;
}

/* Members can wait to move only while some key still leads to the array. */
static int refuse_stranding(const struct array *array, const struct array_spec *spec,
                            struct error *error)
{
    for (unsigned path = 0; path < spec->k + spec->m + spec->spares; path++)
        FOR_EACH_MEMBER (array, member)
            if (member->serving && !strcmp(spec->path[path], member->disk->path))
                return 0;
    if (spec_leads_to_label(array->env, spec))
        return 0;
    return error_set(error, OUTCOME_USAGE,
                     "array %s has clients, and none of its new paths holds a member; replace its "
                     "disks one at a time, or disconnect the clients",
                     spec->name);
}

int supervisor_respecify(struct supervisor *supervisor, const struct array_spec *spec, bool dry_run,
                         struct error *error)
{
    struct array *array = supervisor->array;
    bool same = spec_same_members(&array->listed, spec);

    if (!same && supervisor->job && !supervisor->job->yields)
        return error_advise(error, advise(array, ADVISE_WAIT_FOR_JOB, NULL),
                            "array %s is running a job, so its members cannot change", spec->name);
    if (array->view->online && refuse_moved_keys(array, spec, error))
        return -1;
    if (dry_run)
        return !same && supervisor->volume.connections && is_served(spec)
                   ? refuse_stranding(array, spec, error)
                   : 0;
    if (!same)
        replace_spec(supervisor, spec);
    take_limits(&array->spec, spec);
    take_limits(&array->listed, spec);
    if (supervisor->job)
        loop_wake(&supervisor->job->controls);
    return 0;
}

/* Each look serves those who asked before it began. */
static void refresh(void *arg)
{
    struct supervisor *supervisor = arg;

    while (supervisor->refreshes_done < supervisor->refreshes_wanted) {
        uint64_t wanted = supervisor->refreshes_wanted;

        if (!supervisor->job && !supervisor->closing) {
            lock_take(supervisor->loop, &supervisor->lock);
            upkeep_look(supervisor, LOOK_TO_SERVE, (struct waivers){0});
            members_release(supervisor->array);
            lock_give(&supervisor->lock);
        }
        supervisor->refreshes_done = wanted;
        loop_wake(&supervisor->changed);
    }
    supervisor_leave(supervisor);
}

const struct array_status *supervisor_refresh(struct supervisor *supervisor, int64_t patience)
{
    int64_t deadline = loop_deadline(supervisor->loop, patience);
    uint64_t ticket = supervisor->refreshes_wanted + 1;

    supervisor_enter(supervisor);
    if (supervisor->refreshes_done == supervisor->refreshes_wanted++) {
        supervisor_enter(supervisor);
        loop_spawn(supervisor->loop, refresh, supervisor);
    }
    while ((supervisor->refreshes_done < ticket || supervisor->job_assembling) &&
           loop_wait(supervisor->loop, &supervisor->changed, deadline))
        continue;
    supervisor_leave(supervisor);
    return supervisor_status(supervisor);
}
