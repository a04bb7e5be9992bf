/* The syntax of the configuration file: sections and settings, each with its line. Any thread. */
#pragma once

#include "daemon/text/path_text.h"
#include "runtime/error.h"

#include <stddef.h>

#define MAX_INI_ENTRIES 8192

/* A section's heading, with a NULL value, or one of the settings that follow it. */
struct ini_entry {
    unsigned line;
    char *name; /* a key is in lower case; a heading is as written */
    char *value;
};

struct ini {
    const char *file; /* for messages; the caller's */
    struct ini_entry *entries;
    unsigned count;
};

/* Fails at the first bad line, but still gives the entries of the good ones. */
int ini_parse(struct ini *ini, const char *file, const char *text, size_t size,
              struct error *error);
void ini_free(struct ini *ini);

/* Sets an OUTCOME_USAGE error of the form "FILE:LINE: cause", and returns -1. */
int error_at(struct error *error, const char *file, unsigned line, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
