#include "array/schedule.h"

#include "base/fields.h"

int64_t interval_of(const struct array *array, enum job_kind kind)
{
    return kind == JOB_SYNC ? array->spec.sync_every : array->spec.scrub_every;
}

/* From the snapshot, since the label is gone while the members are looked at. */
int64_t last_success(const struct array *array, enum job_kind kind)
{
    return integer_at(array->snapshot, kind == JOB_SYNC ? "last_sync" : "last_scrub");
}

/* An array whose labels are out of reach is tried all the same: they may be back. */
static bool has_work_for(const struct array *array, enum job_kind kind)
{
    if (text_is(array->snapshot, "state", "new"))
        return false;
    return kind == JOB_SYNC || is_striped(array) || last_success(array, JOB_SYNC) ||
           json_is_null(json_object_get(array->snapshot, "uuid"));
}

int64_t array_due(struct array *array, enum job_kind kind)
{
    struct moment moment = {loop_now(array->loop), loop_wall(array->loop)};

    if (!interval_of(array, kind) || !has_work_for(array, kind))
        return NEVER;
    return timetable_due(&array->history[kind].timetable, interval_of(array, kind),
                         last_success(array, kind), moment);
}

static json_t *interval_json(const struct array *array, enum job_kind kind)
{
    int64_t every = interval_of(array, kind);

    return every ? json_real((double)every / SECOND) : json_null();
}

static json_t *due_json(struct array *array, enum job_kind kind)
{
    int64_t due = array_due(array, kind);
    int64_t now = loop_now(array->loop);

    if (due == NEVER)
        return json_null();
    return json_integer((loop_wall(array->loop) + MAX(due, now) - now) / SECOND);
}

json_t *schedule_json(struct array *array)
{
    return json_pack("{so so so so}", "sync_every", interval_json(array, JOB_SYNC), "scrub_every",
                     interval_json(array, JOB_SCRUB), "next_sync", due_json(array, JOB_SYNC),
                     "next_scrub", due_json(array, JOB_SCRUB));
}
