/* What the `devices` and `bench` commands report about this machine's engines. */
#pragma once

#include "engine/compute.h"

/* {"devices": [{"id": "cpu" | "opencl:P.D", "name", "kind", "used", ...}], "notes": [text]}.
 * Blocks in the OpenCL drivers, so keep it off the loop's thread. */
json_t *devices_report(const struct compute_options *options);

struct bench_options {
    unsigned k, m;     /* 0 and 0: 8+2, 10+4 and 32+8 in turn */
    size_t block_size; /* 0: 64 KiB */
    int64_t duration;  /* of each measurement; 0: a second */
};

/* Measures link, kernels and pipeline on the first device that `options` choose, or else the CPU,
 * and checks the outputs. Runs a loop of its own on the calling thread, and blocks. NULL on error.
 */
json_t *bench_report(const struct compute_options *options, const struct bench_options *plan,
                     struct error *error);
