/* Kernels made for one matrix each. No work waits for one: the general kernel serves meanwhile. */
#pragma once

#include "engine/device.h"

/* Builds the kernel for the matrix of `work`, and gives it a known-answer test. Blocks. Returns 0,
 * -EILSEQ if it miscalculated, or -EIO. Release `built->kernel` when done. */
int special_build(struct device *device, const struct work *work, struct multiplier *built,
                  struct error *error);

/* The latest matrices of a device, and their kernels. Used by the thread that has the device, but
 * where it says otherwise. */
struct specials;

/* A matrix gets a kernel once `after_bytes` of input have been multiplied by it; never if 0. */
struct specials *specials_new(struct device *device, uint64_t after_bytes);
/* The best kernel that is ready for `work`. May start a thread to build a better one. */
const struct multiplier *specials_choose(struct specials *specials, const struct work *work);
/* Any thread. */
bool specials_building(const struct specials *specials);
/* Has a kernel failed its test? */
bool specials_caught(const struct specials *specials);
/* Blocks until a build has ended. */
void specials_free(struct specials *specials);
