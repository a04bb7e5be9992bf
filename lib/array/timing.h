/* Where an array's time goes. Batches overlap, so the sums can outrun the clock. */
#pragma once

#include "array/state.h"

/* Counts the time since `began` for TRACK_READ, TRACK_COMPUTE or TRACK_WRITE. It also goes into the
 * trace of `slot`, which may be NULL. */
void array_spent(struct array *array, const struct slot *slot, enum track track, int64_t began);
/* {"read", "compute", "write"}, in seconds. */
json_t *array_stage_seconds(const struct array *array);
