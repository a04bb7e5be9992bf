/* What gpuraidd and gpuraid both do first, on the main thread, before there is any other. */
#pragma once

#include "runtime/error.h"

#include <stdbool.h>

/* The options that both programs take, and the words that are left. */
struct arguments {
    char file[4096]; /* absolute */
    bool file_given, json, help, version;
    char **words; /* in argv */
    unsigned word_count;
};

int arguments_parse(struct arguments *arguments, int argc, char **argv, struct error *error);

/* Sets up standard files, limits and signals, so that each failure is an error we can report. */
void process_prepare(void);

/* Blocks SIGINT and SIGTERM, and SIGHUP with `hangup`. Returns a non-blocking signalfd for them. */
int signals_capture(bool hangup);
/* The next signal that has come, or 0. */
int signals_next(int fd);
