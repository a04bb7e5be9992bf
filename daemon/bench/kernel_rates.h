/*
 * How fast the parity kernels are with nothing to transfer, beside a copy on the device. The
 * caller's thread only.
 */
#pragma once

#include "engine/device.h"

struct kernel_rates {
    unsigned k, m;
    size_t bytes; /* that inputs and outputs may span */
    int64_t duration;

    /* Results, in bytes read and written a second. */
    double general, special, copy;
    double build_seconds; /* of the special kernel, its test included */
};

/* Opens the device, checks each kernel's outputs in full, and blocks. */
int kernel_rates_measure(const struct device_info *info, struct kernel_rates *rates,
                         struct error *error);
