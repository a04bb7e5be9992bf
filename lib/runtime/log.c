#include "runtime/log.h"

#include "runtime/quote.h"
#include "runtime/util.h"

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
    char line[4 * sizeof text] = "";
    va_list args;

    if (priority > least_urgent)
        return;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);

    FILE *stream = must(fmemopen(line, sizeof line, "w"));

    quote_for_terminal(stream, text);
    fclose(stream);
    if (to_journal)
        fprintf(stderr, "<%d>%s\n", priority, line);
    else
        fprintf(stderr, "%s: %s\n", program_invocation_short_name, line);
}
