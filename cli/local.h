/* Carries out a command in this process, with no daemon. */
#pragma once

#include "daemon/command.h"
#include "daemon/config.h"

/* Takes over `config`. Hands the reply to `finish`, and returns the exit status that it gives, or
 * ends the process with it if a member is hung. SIGINT and SIGTERM stop a job at a checkpoint. */
int run_locally(struct config *config, struct command *command, bool shows_progress,
                int (*finish)(json_t *reply, void *arg), void *arg);
