/* An array from array_new() to array_free(). These calls reach its volume and its job too. */
#include "array/assemble.h"
#include "array/find.h"
#include "array/schedule.h"
#include "array/spec.h"
#include "array/status.h"
#include "array/twin.h"
#include "base/fields.h"
#include "job/job.h"
#include "volume/export.h"
#include "volume/upkeep.h"

struct array *array_new(struct array_env *env, const struct array_spec *spec)
{
    struct array *array = NEW(struct array, 1);

    array->env = env;
    array->loop = env->io.loop;
    STAILQ_INIT(&array->updates);
    spec_take(array, spec);
    return array;
}

void array_free(struct array *array)
{
    array->closing = true;
    loop_wake(&array->changed);
    while (array->callers)
        loop_wait(array->loop, &array->changed, NEVER);
    upkeep_stop(array);
    assemble_reset(array);
    spec_drop(array);
    json_decref(array->snapshot);
    free(array);
}

/* A disk that has hung keeps its lock until it answers, so it cannot be readmitted early. */
static void replace_spec(struct array *array, const struct array_spec *spec)
{
    struct array *old = NEW(struct array, 1);

    array_enter(array);
    job_displace(array);
    lock_take(array->loop, &array->lock);
    upkeep_stop(array);
    memset(array->troubles, 0, sizeof array->troubles);
    *old = *array;
    spec_take(array, spec);
    array->known = false;
    array->served &= is_served(spec);
    spec_drop(old);
    free(old);
    lock_give(&array->lock);
    array_leave(array);
}

int array_respecify(struct array *array, const struct array_spec *spec, bool dry_run,
                    struct error *error)
{
    bool same = spec_same_members(&array->spec, spec);

    if (!same && array->job && !array->job->yields)
        return error_fail(error,
                          "array %s is running a job, so its members cannot change; wait for the "
                          "job, or run gpuraid cancel %s",
                          spec->name, array->word);
    if (dry_run)
        return 0;
    if (!same)
        replace_spec(array, spec);
    array->spec.max_change = spec->max_change;
    array->spec.rate_limit = spec->rate_limit;
    array->spec.spare_delay = spec->spare_delay;
    array->spec.sync_every = spec->sync_every;
    array->spec.scrub_every = spec->scrub_every;
    loop_wake(&array->changed);
    return 0;
}

int array_check_spec(struct array_env *env, const struct array_spec *spec, const char **key,
                     struct error *error)
{
    struct array *array = array_new(env, spec);
    struct finding finding;

    find_labels(array, &finding);
    *key = finding_contradiction(array, &finding, error);
    finding_clear(&finding);
    array_free(array);
    return *key ? -1 : 0;
}

/* Each assembly serves those who asked before it began. */
static void refresh(void *arg)
{
    struct array *array = arg;

    while (array->refreshes_done < array->refreshes_wanted) {
        uint64_t wanted = array->refreshes_wanted;

        if (!array->job && !array->closing) {
            lock_take(array->loop, &array->lock);
            if (array->volume)
                twins_look(array);
            upkeep_look(array, LOOK_TO_SERVE);
            assemble_release(array);
            lock_give(&array->lock);
        }
        array->refreshes_done = wanted;
        loop_wake(&array->changed);
    }
    array_leave(array);
}

json_t *array_status(struct array *array, int64_t patience, enum outcome *outcome)
{
    int64_t deadline = loop_deadline(array->loop, patience);
    uint64_t ticket = array->refreshes_wanted + 1;

    array_enter(array);
    if (array->refreshes_done == array->refreshes_wanted++) {
        array_enter(array);
        loop_spawn(array->loop, refresh, array);
    }
    while ((array->refreshes_done < ticket || array->job_assembling) &&
           loop_wait(array->loop, &array->changed, deadline))
        continue;

    json_t *status = json_deep_copy(array->snapshot);
    json_t *job = array_progress(array);
    /* An operator's sync is the decision that the snapshot, which is older, asks for. */
    bool decided = text_is(job, "kind", "sync") && json_is_false(json_object_get(job, "scheduled"));

    if (decided)
        json_object_set_new(status, "sync_blocked", json_false());
    json_object_set_new(status, "job", job);
    json_object_set_new(status, "exports", exports_json(array));
    json_object_set_new(status, "exports_off", json_boolean(exports_are_off(array)));
    json_object_update_new(status, schedule_json(array));
    *outcome = decided && array->status_outcome != array->outcome ? OUTCOME_UNSYNCED
                                                                  : array->status_outcome;
    array_leave(array);
    return status;
}
