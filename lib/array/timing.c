#include "array/timing.h"

void array_spent(struct array *array, const struct slot *slot, enum track track, int64_t began)
{
    struct interval time = {began, loop_now(array->loop)};

    array->stage_time[track] += time.end - time.start;
    if (slot)
        trace_add(slot->trace, (struct trace_span){NULL, track, slot->batch, time});
}

json_t *array_stage_seconds(const struct array *array)
{
    const int64_t *time = array->stage_time;

    return json_pack("{sf sf sf}", "read", (double)time[TRACK_READ] / SECOND, "compute",
                     (double)time[TRACK_COMPUTE] / SECOND, "write",
                     (double)time[TRACK_WRITE] / SECOND);
}
