/* The known-answer test that a device must pass before it is used. */
#pragma once

#include "engine/device.h"

/* As device_open(), and then runs both kernels on fixed data, whose answers the CPU knows. That
 * also makes drivers that compile at first launch do so now, outside any work's timeout. */
struct device *device_open_tested(const struct device_info *info, struct error *error);

/* Fills `bytes`, a multiple of 8, with noise that depends only on `seed`. */
void fill_with_noise(uint8_t *memory, size_t bytes, uint64_t seed);
/* Tries a kernel on the matrix of `model`. Returns 0, -EILSEQ if it miscalculated, or -EIO. */
int selftest_multiplier(struct device *device, const struct multiplier *multiplier,
                        const struct work *model, struct error *error);
