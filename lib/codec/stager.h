/* Carries a caller's buffers, of any length and alignment, through a device's pinned memory. */
#pragma once

#include "engine/engine.h"

struct stager;

/* `engine` is "gpu" or "opencl:P.D". Gives -EINVAL, -ENODEV or -EIO as gpuraid_open() does. */
int stager_open(struct stager **opened, const char *engine);
void stager_close(struct stager *stager);
/* NULL once the device has failed or been caught, after which the calls below do nothing. */
const char *stager_name(const struct stager *stager);
/* NULL until then. */
const char *stager_why_dropped(const struct stager *stager);

/* Does the first `bytes` of each column of `work`, whose rows, block size and sums are ignored. An
 * output may be an input too. Returns how many bytes are done; the rest are untouched. */
size_t stager_multiply(struct stager *stager, const struct work *work, size_t bytes);
/* Returns how many blocks are done. */
size_t stager_checksum(struct stager *stager, const uint8_t *blocks, size_t block_size,
                       size_t count, uint64_t *sums);
