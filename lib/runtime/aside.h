/* A call that blocks, or may never return, made on a thread of its own. */
#pragma once

#include "runtime/loop.h"

/* On a thread of ours that may reach a driver's compiler, makes the call. */
void call_into_driver(void (*call)(void *arg), void *arg);

/* Waits until `call` returns, and gives 0, or -errno if no thread can be made. After `timeout` it
 * gives -ETIMEDOUT instead: `arg` must then stay valid for good, but the loop need not. */
int run_aside(struct loop *loop, void (*call)(void *arg), void *arg, int64_t timeout);
