/* Outcomes, which are also the exit statuses, and errors worded for the operator. Any thread. */
#pragma once

enum outcome {
    OUTCOME_OK = 0,
    OUTCOME_FAILED = 1,   /* refused or failed; also more than m members absent */
    OUTCOME_USAGE = 2,    /* bad usage or configuration */
    OUTCOME_DEGRADED = 3, /* damage, unknown differences or lost redundancy; all recoverable */
    OUTCOME_LOST = 4,
    OUTCOME_UNSYNCED = 5,
};

/* Owned by the caller. The text names the object, the cause and, if there is one, the next step. */
struct error {
    enum outcome outcome;
    char text[4096];
};

/* Both fill in `error` and return -1. error_fail() sets OUTCOME_FAILED. */
int error_set(struct error *error, enum outcome outcome, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define error_fail(error, ...) error_set(error, OUTCOME_FAILED, __VA_ARGS__)

enum outcome outcome_gravest(enum outcome a, enum outcome b);
