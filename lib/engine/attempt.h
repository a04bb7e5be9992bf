/* Works on a device that may never answer. Loop thread only. */
#pragma once

#include "engine/instance.h"

/*
 * Has the instance's device do up to CHECK_PARTS works, waits, and fills in their sums and times.
 * Returns 0 or a work's error. After -ETIMEDOUT the device may yet use the works' columns, so the
 * pool holds those until it answers. The works and their sums are never kept.
 */
int attempt_all(struct compute *compute, struct instance *instance, struct work **works,
                unsigned count);
