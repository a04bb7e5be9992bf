/* The CPU engine: worker threads that call cpu_work(). */
#pragma once

#include "engine/engine.h"
#include "runtime/error.h"

/* Its arena is `memory` bytes, which cost nothing until they are touched. NULL on error. */
struct engine *cpu_engine_new(struct loop *loop, size_t memory, unsigned threads,
                              struct error *error);

/* How many workers it should have: one for each core, but no more than `most` unless that is 0. Of
 * many cores one is spared to feed the devices, which idle while their threads wait for a core. */
unsigned cpu_threads(unsigned cores, unsigned most, bool beside_device);
