/* Outcomes, which are also the exit statuses, and errors worded for the operator. Any thread. */
#pragma once

#include "runtime/advice.h"

#include <stdarg.h>

enum outcome {
    OUTCOME_OK = 0,
    OUTCOME_FAILED = 1,   /* refused or failed; also more than m members absent */
    OUTCOME_USAGE = 2,    /* bad usage or configuration */
    OUTCOME_DEGRADED = 3, /* damage, unknown differences or lost redundancy; all recoverable */
    OUTCOME_LOST = 4,
    OUTCOME_UNSYNCED = 5,
};

/* Owned by the caller. The text names the object and the cause. It may be empty if there is
 * advice. */
struct error {
    enum outcome outcome;
    char text[4096];
    struct advice advice;
};

/* These fill in `error` and return -1. Those that take no outcome set OUTCOME_FAILED. */
int error_set(struct error *error, enum outcome outcome, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define error_fail(error, ...) error_set(error, OUTCOME_FAILED, __VA_ARGS__)

int error_advise(struct error *error, struct advice advice, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
int error_vadvise(struct error *error, struct advice advice, const char *format, va_list args)
    __attribute__((format(printf, 3, 0)));

enum outcome outcome_gravest(enum outcome a, enum outcome b);
