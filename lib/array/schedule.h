/* An array's own schedule. The daemon chooses among arrays, by array_due(). Nothing here waits. */
#pragma once

#include "array/state.h"

/* The time between two of JOB_SYNC or JOB_SCRUB; or 0. */
int64_t interval_of(const struct array *array, enum job_kind kind);
/* When the last JOB_SYNC or JOB_SCRUB ended, in seconds since 1970; or 0. */
int64_t last_success(const struct array *array, enum job_kind kind);
/* {"sync_every", "scrub_every", "next_sync", "next_scrub"}, each in seconds or null. */
json_t *schedule_json(struct array *array);
