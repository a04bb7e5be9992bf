/* The OpenCL engine: one thread that makes all of a device's driver calls, over several lanes. */
#pragma once

#include "engine/platform.h"
#include "runtime/error.h"

/* Opens and tests the device, and pins `memory` bytes; and `options->live_bytes` more, if it can.
 * Blocks in the driver, so keep it off the loop's thread. NULL on error. */
struct engine *opencl_engine_new(struct loop *loop, const struct device_info *info, size_t memory,
                                 const struct compute_options *options, struct error *error);
