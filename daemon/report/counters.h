/* Counters of engines and of latency, as JSON. Loop thread only. */
#pragma once

#include "engine/instance.h"

#include <jansson.h>

/* {"count", "seconds", "buckets": [[bound in seconds, how many took that long or less], ...]} */
json_t *histogram_json(const struct histogram *histogram);
/* [{"id", "name", "kind", "bytes", "state": "ok" | "dropped", "cause", "errors", "checked_bytes",
 * "memory_bytes", "hung_batches", "latency", "stage_seconds": {"compute", "check"}}], the CPU
 * first. "bytes" leaves out checks, and work that was not believed. */
json_t *compute_stats(const struct compute *compute);
