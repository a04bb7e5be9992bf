/* Runs the on_event program, on threads of its own, so that it can delay nothing. */
#pragma once

#include "runtime/error.h"
#include "runtime/loop.h"

#define HOOK_TIME_LIMIT (60 * SECOND)
#define MAX_RUNNING_HOOKS 64

/* The words of `PROGRAM EVENT ARRAY MEMBER TEXT`, where NULL stands for "". */
struct hook_call {
    const char *program, *event, *array, *member, *text;
    int64_t time_limit; /* then it is killed, with its process group */
};

/* Starts it, or queues it if many are running, and returns at once. What goes wrong is logged. Any
 * thread. */
void hook_run(const struct hook_call *call);
/* How many of those have failed, or were never run. Any thread. */
unsigned hook_failures(void);
/* Runs it to its end, and fails unless it exits with 0. Waits. */
int hook_try(struct loop *loop, const struct hook_call *call, struct error *error);

/* Before the process ends: waits briefly for the hooks that still run, and then leaves them. */
void hook_linger(struct loop *loop);
