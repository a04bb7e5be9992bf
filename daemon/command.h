/* Requests, from the socket or the command line. They are validated here, and then trusted. */
#pragma once

#include "daemon/bench/bench.h"
#include "job/request.h"
#include "runtime/util.h"
#include "supervisor/supervisor.h"

#include <jansson.h>

#define MAX_REQUEST_BYTES (16 * KIB)
#define MAX_WORDS 1024

enum verb {
    VERB_CHECK_CONFIG,
    VERB_DEVICES,
    VERB_BENCH,
    VERB_EXAMINE,
    VERB_STATUS,
    VERB_STATS,
    VERB_SAVED,
    VERB_LOST_FILES,
    VERB_RELOAD,
    VERB_TEST_EVENT,
    VERB_JOB,
    VERB_CONTROL,
};

/* Owned by whoever parsed it. Its strings belong to `words`. */
struct command {
    json_t *words;
    const char *name;
    enum verb verb;
    const char *array; /* or NULL */
    const char *paths[MAX_WORDS];
    unsigned path_count;      /* VERB_EXAMINE */
    const char *folder;       /* VERB_LOST_FILES */
    const char *export;       /* the same, or NULL */
    enum job_control control; /* VERB_CONTROL */
    struct bench_options bench;
    bool watch;             /* VERB_STATUS: the command repeats it; the daemon answers once */
    bool as_metrics;        /* VERB_STATS: with the status, as Prometheus text */
    const char *trace_file; /* or NULL; the reply holds the trace, for the command to write there */

    /* VERB_JOB. Members are named here, and become paths in command_bind(). */
    struct job_request job;
    bool background;
    struct named_member {
        const char *name;
        bool wipe;
    } members[MAX_WORDS];
    unsigned member_count;
};

/* Each returns NULL, with an OUTCOME_USAGE error, for a bad request. Any thread. */
struct command *command_from_words(char *const *words, unsigned count, struct error *error);
/* One line, without its newline: words between blanks, or a JSON array of strings. */
struct command *command_from_line(const char *line, size_t length, struct error *error);
void command_free(struct command *command);

/* Finds the named members' paths in `array`, and so completes `job`. Loop thread only. */
int command_bind(struct command *command, const struct supervisor *supervisor, struct error *error);
