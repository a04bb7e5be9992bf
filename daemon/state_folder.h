/* Where a configuration keeps what is useful, but that no array needs. Any thread. */
#pragma once

#include "daemon/config.h"

#include <limits.h>

/* The folder for its saved sets, which need not exist yet. No other configuration file has it. */
void state_folder_for_saved(const struct config *config, char path[static PATH_MAX]);
