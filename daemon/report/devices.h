/* What the `devices` command reports about this machine's engines. */
#pragma once

#include "engine/compute.h"

#include <jansson.h>

/* {"devices": [{"id": "cpu" | "opencl:P.D", "name", "kind", "used", ...}], "notes": [text]}.
 * Blocks in the OpenCL drivers, so keep it off the loop's thread. */
json_t *devices_report(const struct compute_options *options);
