/* The CPU engine: worker threads that call cpu_work(). */
#pragma once

#include "base/error.h"
#include "engine/engine.h"

/* Its arena is `memory` bytes, which cost nothing until they are touched. NULL on error. */
struct engine *cpu_engine_new(struct loop *loop, size_t memory, unsigned most_threads,
                              struct error *error);

/* How many workers it has: one for each core that this process may use, but no more than `most`
 * unless that is 0. */
unsigned cpu_threads(unsigned most);
