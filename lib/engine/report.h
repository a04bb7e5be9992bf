/* What the `devices` and `bench` commands report about this machine's engines. */
#pragma once

#include "engine/compute.h"

/* {"devices": [{"id": "cpu" | "opencl:P.D", "name", "kind", "used", ...}], "notes": [text]}.
 * Blocks in the OpenCL drivers, so keep it off the loop's thread. */
json_t *devices_report(const struct compute_options *options);

struct bench_options {
    unsigned k, m; /* 0 and 0: 8+2, 10+4 and 32+8 in turn */
    size_t block_size;
    int64_t duration; /* of each measurement */
};

/* Measures link, kernels and pipeline on the engines that `options` choose, and checks the outputs.
 * Runs a loop of its own on the calling thread, and blocks. NULL on error. */
json_t *bench_report(const struct compute_options *options, const struct bench_options *bench,
                     struct error *error);
