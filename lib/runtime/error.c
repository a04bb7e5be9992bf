#include "runtime/error.h"

#include <stdarg.h>
#include <stdio.h>

int error_vadvise(struct error *error, struct advice advice, const char *format, va_list args)
{
    vsnprintf(error->text, sizeof error->text, format, args);
    error->outcome = OUTCOME_FAILED;
    error->advice = advice;
    return -1;
}

int error_advise(struct error *error, struct advice advice, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    error_vadvise(error, advice, format, args);
    va_end(args);
    return -1;
}

int error_set(struct error *error, enum outcome outcome, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    error_vadvise(error, NO_ADVICE, format, args);
    va_end(args);
    error->outcome = outcome;
    return -1;
}

enum outcome outcome_gravest(enum outcome a, enum outcome b)
{
    static const int rank[] = {
        [OUTCOME_OK] = 0,     [OUTCOME_UNSYNCED] = 1, [OUTCOME_DEGRADED] = 2,
        [OUTCOME_FAILED] = 3, [OUTCOME_USAGE] = 4,    [OUTCOME_LOST] = 5,
    };

    return rank[a] >= rank[b] ? a : b;
}
