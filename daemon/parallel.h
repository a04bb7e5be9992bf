/* Ways for a fiber to have slow things done without holding up the loop, or each other. */
#pragma once

#include "base/loop.h"

/* Calls `run(arg, 0)` to `run(arg, count - 1)`, each in a fiber of its own, and waits for all. */
void in_fibers(struct loop *loop, unsigned count, void (*run)(void *arg, unsigned index),
               void *arg);

/* Calls `run(arg)`, which may block, on a new thread, and waits for it. */
void in_thread(struct loop *loop, void (*run)(void *arg), void *arg);
