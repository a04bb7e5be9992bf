/* Runs the on_event program, on threads of its own, so that it can delay nothing. */
#pragma once

#include "base/loop.h"

/* Starts `program EVENT ARRAY MEMBER TEXT`, and returns at once. NULL stands for "". */
void hook_run(const char *program, const char *event, const char *array, const char *member,
              const char *text);

/* Before the process ends: waits briefly for the hooks that still run, and then leaves them. */
void hook_linger(struct loop *loop);
