#include "runtime/log.h"

#include "runtime/util.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

static int least_urgent = LOG_INFO;
static bool to_journal;

/* Terminals also obey U+0080 to U+009F. */
int quote_for_terminal(FILE *stream, const char *text)
{
    int length = 0;

    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        if (c[0] == 0xc2 && c[1] >= 0x80 && c[1] <= 0x9f)
            length += fprintf(stream, "\\xc2\\x%02x", *++c);
        else
            length += fprintf(stream, iscntrl(*c) ? "\\x%02x" : "%c", *c);
    return length;
}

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
