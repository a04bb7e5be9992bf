/* What a device's link can carry: the yardstick for the pipeline. The caller's thread only. */
#pragma once

#include "engine/device.h"

struct link_load {
    size_t up_bytes, down_bytes; /* of one batch */
    unsigned batches;            /* how many lie side by side in host memory, to be used in turn */
    int64_t duration;
};

/* Uploaded bytes a second, with the downloads running at once and no kernel: the best of several
 * ways to transfer them. Opens the device, and blocks. Negative on error. */
double link_rate(const struct device_info *info, const struct link_load *load, struct error *error);
