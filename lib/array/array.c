#include "array/array.h"

#include "array/assemble.h"
#include "array/find.h"
#include "array/member.h"
#include "array/schedule.h"
#include "array/status.h"
#include "array/tally.h"
#include "base/fields.h"
#include "volume/export.h"
#include "volume/upkeep.h"

#include <strings.h>
#include <xxhash.h>

static char *copy_path(const char *path)
{
    return path ? must(strdup(path)) : NULL;
}

static void take_spec(struct array *array, const struct array_spec *spec)
{
    array->spec = *spec;
    quote_for_shell(array->word, spec->name);
    array->k = spec->k;
    array->m = spec->m;
    array->columns = spec->k + spec->m;
    array->first_home = spec->layout == LAYOUT_STRIPED ? 0 : spec->k;
    array->paths = array->columns + spec->spares;
    memset(array->metas, 0, sizeof array->metas);
    for (unsigned c = 0; c < array->paths; c++) {
        array->spec.path[c] = copy_path(spec->path[c]);
        array->disks[c] = disk_new(&array->env->io, spec->path[c], &array->counters[c]);
    }
    for (unsigned r = 0; r < array->m; r++) {
        array->spec.meta[r] = copy_path(spec->meta[r]);
        array->metas[r] =
            spec->meta[r] ? disk_new(&array->env->io, spec->meta[r], &array->counters[spec->k + r])
                          : NULL;
    }
    array->members = NEW(struct member, array->paths);
    array->zeros = NEW(uint8_t, spec->block_size);
    array->zero_sum = XXH3_64bits(array->zeros, spec->block_size);
    assemble_reset(array);
    json_decref(array->snapshot);
    array->snapshot = status_unknown(array);
    array->outcome = array->status_outcome = OUTCOME_FAILED;
    array->refusal.text[0] = '\0';
}

/* Frees what take_spec() made. Waits. */
static void drop_spec(struct array *array)
{
    for (unsigned c = 0; c < array->paths; c++) {
        disk_free(array->disks[c]);
        free(array->spec.path[c]);
    }
    for (unsigned r = 0; r < array->m; r++) {
        disk_free(array->metas[r]);
        free(array->spec.meta[r]);
    }
    free(array->members);
    free(array->zeros);
}

struct array *array_new(struct array_env *env, const struct array_spec *spec)
{
    struct array *array = NEW(struct array, 1);

    array->env = env;
    array->loop = env->io.loop;
    STAILQ_INIT(&array->updates);
    take_spec(array, spec);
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
    drop_spec(array);
    json_decref(array->snapshot);
    free(array);
}

static bool same_path(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static bool same_members(const struct array_spec *a, const struct array_spec *b)
{
    bool same = a->k == b->k && a->m == b->m && a->block_size == b->block_size &&
                a->layout == b->layout && a->spares == b->spares &&
                a->chunk_size == b->chunk_size && a->export == b->export;

    for (unsigned c = 0; same && c < a->k + a->m + a->spares; c++)
        same =
            same_path(a->path[c], b->path[c]) && (c >= a->m || same_path(a->meta[c], b->meta[c]));
    return same;
}

/* A disk that has hung keeps its lock until it answers, so it cannot be readmitted early. */
static void replace_spec(struct array *array, const struct array_spec *spec)
{
    struct array *old = NEW(struct array, 1);

    array_enter(array);
    lock_take(array->loop, &array->lock);
    upkeep_stop(array);
    *old = *array;
    take_spec(array, spec);
    array->known = false;
    array->served &= is_served(spec);
    drop_spec(old);
    free(old);
    lock_give(&array->lock);
    array_leave(array);
}

int array_respecify(struct array *array, const struct array_spec *spec, bool dry_run,
                    struct error *error)
{
    bool same = same_members(&array->spec, spec);

    if (!same && array->job)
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
    *key = finding.label ? spec_contradiction(&array->spec, finding.label, error) : NULL;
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
    int64_t now = loop_now(array->loop);
    int64_t deadline = now + MIN(patience, NEVER - now);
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

int array_column(const struct array *array, const char *member)
{
    FOR_EACH_PATH (array, each)
        if (strcasecmp(each->name, member) == 0)
            return (int)each->path;
    return -1;
}
