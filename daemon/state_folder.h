/* Where a configuration keeps what is useful, but that no array needs. Any thread. */
#pragma once

#include "daemon/config.h"

#include <limits.h>

/* Its folder of that name, which need not exist yet. No other configuration file has it. */
void state_folder_for(const struct config *config, const char *name, char path[static PATH_MAX]);
