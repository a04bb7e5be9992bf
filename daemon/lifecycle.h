/* How the daemon takes arrays into service: at its start, and when its file is read again. */
#pragma once

#include "daemon/service.h"

/* Checks the paths, opens the engines, takes the members' locks and resumes interrupted jobs. An
 * array that is broken or slow does not hold the others up. Waits. */
int service_start(struct service *service, struct error *error);

/* Takes on the file as it is now, or changes nothing. Logs which. Waits. */
int service_reload(struct service *service, struct error *error);
