/* Replies as text for people, on standard output. Scripts use --json instead. */
#pragma once

#include "daemon/command.h"

/* Prints all but the reply's own "error". */
void print_reply(const struct command *command, const json_t *reply);
