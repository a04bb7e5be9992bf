/* Starts the syncs and scrubs that are due, one at a time over all arrays. Loop thread only. */
#pragma once

#include "daemon/service.h"

/* It begins once the daemon has taken its arrays into service, and ends with service_stop(). */
void scheduler_start(struct service *service);
