/* Carries out a command, the same way in the daemon and in gpuraid. Loop thread only. */
#pragma once

#include "daemon/command.h"
#include "daemon/service.h"

/* The reply, whose "exit" is the exit status, with "error" if it was refused or failed. Waits. */
json_t *execute(struct service *service, struct command *command);

json_t *error_reply(const struct error *error);
