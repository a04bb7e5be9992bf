/* The file of --trace. The command writes it, so the daemon never writes where a client says. */
#pragma once

#include "base/error.h"

#include <jansson.h>

/* Writes `trace` to `path`; with NULL, only makes sure that it could. Overwrites nothing but an
 * earlier trace. */
int trace_file_write(const char *path, const json_t *trace, struct error *error);
