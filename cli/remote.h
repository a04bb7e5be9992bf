/* Has the daemon carry out a command. */
#pragma once

#include "daemon/command.h"
#include "daemon/config.h"

/* The daemon's reply, or an error's; NULL if no daemon listens at the socket. Blocks. */
json_t *run_remotely(const struct config *config, const struct command *command);
