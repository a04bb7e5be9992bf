/* The `bench` command. */
#pragma once

#include "engine/compute.h"

#include <jansson.h>

struct bench_options {
    unsigned k, m;     /* 0 and 0: 8+2, 10+4 and 32+8 in turn */
    size_t block_size; /* 0: 64 KiB */
    int64_t duration;  /* of each measurement; 0: a second */
    bool traced;       /* add a "trace" of the first geometry, on all the engines */
};

/* Measures link, kernels and pipeline on the first device that `options` choose, or else the CPU;
 * and then all the chosen engines together. Checks the outputs. Runs loops of its own on the
 * calling thread, and blocks. NULL on error. */
json_t *bench_report(const struct compute_options *options, const struct bench_options *plan,
                     struct error *error);
