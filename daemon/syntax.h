/* The commands and their options: what each takes, and its help. Any thread. */
#pragma once

#include "daemon/command.h"
#include "daemon/suggest.h"

enum option {
    OPTION_JSON = 1 << 0,
    OPTION_BACKGROUND = 1 << 1,
    OPTION_DRY_RUN = 1 << 2,
    OPTION_REPAIR = 1 << 3,
    OPTION_ACCEPT_LOST = 1 << 4,
    OPTION_WATCH = 1 << 5,
    OPTION_NO_SAVE = 1 << 6,
    OPTION_WIPE = 1 << 7, /* from here on they take a value */
    OPTION_CHANGED = 1 << 8,
    OPTION_UUID = 1 << 9, /* and from here on, only once */
    OPTION_DATA = 1 << 10,
    OPTION_PARITY = 1 << 11,
    OPTION_BLOCK_SIZE = 1 << 12,
    OPTION_DURATION = 1 << 13,
    OPTION_TRACE = 1 << 14,
    OPTION_EXPORT = 1 << 15,
};

struct syntax {
    const char *name, *arguments, *purpose;
    const char *example; /* the words after the name */
    enum verb verb;
    unsigned least, most; /* operands */
    unsigned options;     /* besides those of every command, and of every job */
    enum job_kind job;
    enum job_control control;
    bool as_metrics;
};

/* NULL, with an OUTCOME_USAGE error, if there is no such command. */
const struct syntax *syntax_find(const char *name, struct error *error);
/* The option that `word` names before any '=', or 0 if the command takes no such option. */
unsigned syntax_option(const struct syntax *syntax, const char *word);
void syntax_suggest_option(const struct syntax *syntax, struct suggestion *suggestion);

/* Every command's synopsis, on one line, and its purpose on the next. */
void syntax_print_all(FILE *stream);
/* One command, with its options and an example. */
void syntax_print(FILE *stream, const struct syntax *syntax);
