/* The OpenCL engine: one thread that makes all of a device's driver calls, over several lanes. */
#pragma once

#include "base/util.h"
#include "engine/lane.h"

#define TRACE_WORKS 64

/* The timings of the latest works, at [number % TRACE_WORKS]. Touch it only with none in flight. */
struct trace {
    unsigned count;
    struct timing works[TRACE_WORKS];
};

/* Opens and tests the device, and pins `memory` bytes or as many of them as are useful; and
 * `live_bytes` more, if it can. `trace` may be NULL. Blocks in the driver, so keep it off the
 * loop's thread. NULL on error. */
struct engine *opencl_engine_new(struct loop *loop, const struct device_info *info, size_t memory,
                                 size_t live_bytes, struct trace *trace, struct error *error);

/* The memory for each of `count` devices. The CPU may have to take over, so it keeps half, or room
 * for the widest row if that is less. */
static inline size_t device_share(const struct compute_options *options, unsigned count)
{
    return (options->memory - MIN(options->memory / 2, (MAX_COLUMNS + MAX_PARITY) * MIB)) / count;
}
