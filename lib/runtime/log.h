/* Messages on standard error, one line each. Any thread may log. */
#pragma once

#include <stdio.h>

#include <stdbool.h>
#include <syslog.h>

/* Drops messages less urgent than `priority` (default LOG_INFO). With `journal`, each line starts
 * with the "<priority>" that systemd reads. Call it before starting threads. */
void log_setup(int priority, bool journal);

/* Control characters are escaped, so a path cannot forge a second line. */
void log_line(int priority, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Writes it with control characters as \xNN, and returns how many bytes that took. */
int quote_for_terminal(FILE *stream, const char *text);
