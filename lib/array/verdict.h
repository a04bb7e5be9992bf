/* The array's state, and the one thing to do next. Nothing here waits. */
#pragma once

#include "array/state.h"

struct verdict {
    const char *state;
    enum outcome outcome;
    enum outcome confirmed; /* the outcome without what is only suspected */
    char advice[sizeof((struct error *)0)->text];
};

void verdict_reach(const struct array *array, struct verdict *verdict);
unsigned tolerated_losses(const struct array *array);
