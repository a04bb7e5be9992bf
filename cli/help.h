/* --help, on standard output. */
#pragma once

#include "runtime/error.h"

/* Of one command, or of all if that is NULL. Fails if there is no such command. */
int print_help(const char *command, struct error *error);
