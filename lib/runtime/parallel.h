/* Fork and join, for fibers. */
#pragma once

#include "runtime/loop.h"

/* Calls `run(arg, i)` for each i below `count`, each in its own fiber, and waits for them all. */
void parallel(struct loop *loop, unsigned count, void (*run)(void *arg, unsigned index), void *arg);
