/* lost-files: turns the ranges that `status` lists into the names of files. Blocks. */
#pragma once

#include "daemon/command.h"
#include "daemon/config.h"

/* The reply to the command, from the reply to `status` for its array. */
json_t *lost_files(const struct command *command, const struct config *config,
                   const json_t *status_reply);
