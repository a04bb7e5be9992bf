/* The file of --trace. The command writes it, so the daemon never writes where a client says. */
#pragma once

#include "daemon/config.h"
#include "runtime/error.h"

#include <jansson.h>

/* Makes sure that `path` can be written and is no array's, even if absent. Leaves no new file. */
int trace_file_check(const char *path, const struct config *config, struct error *error);
/* Overwrites nothing but an earlier trace. With no `trace`, it only opens the file. */
int trace_file_write(const char *path, const json_t *trace, struct error *error);
