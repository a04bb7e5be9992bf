/* The timeline of a job or a benchmark, for a viewer. Loop thread only. */
#pragma once

#include "engine/trace.h"

#include <jansson.h>

/* In the Trace Event format, which Perfetto opens. Sorts the spans. Their engines must be open. */
json_t *trace_json(struct trace *trace);
