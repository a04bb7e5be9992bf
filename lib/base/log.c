#include "base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

static int least_urgent = LOG_INFO;
static bool to_journal;

void log_setup(int priority, bool journal)
{
    least_urgent = priority;
    to_journal = journal;
}

void log_line(int priority, const char *format, ...)
{
    char text[4096];
    char line[4 * sizeof text];
    size_t length = 0;
    va_list args;

    if (priority > least_urgent)
        return;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    for (const unsigned char *c = (unsigned char *)text; *c; c++)
        length += (size_t)snprintf(line + length, 5, *c < ' ' || *c == 0x7f ? "\\x%02x" : "%c", *c);
    line[length] = '\0';
    if (to_journal)
        fprintf(stderr, "<%d>%s\n", priority, line);
    else
        fprintf(stderr, "%s: %s\n", program_invocation_short_name, line);
}
