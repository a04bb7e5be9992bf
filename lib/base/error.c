#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

int error_set(struct error *error, enum outcome outcome, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(error->text, sizeof error->text, format, args);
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
