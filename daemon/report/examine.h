/* Reads labels without a configuration. Loop thread only. */
#pragma once

#include "membership/env.h"

#include <jansson.h>

/* The labels on one path, and the configuration section that they imply. Waits. NULL on error. */
json_t *array_examine(struct array_env *env, const char *path, struct error *error);
/* From a list of those, one section for each array: by its newest label, with the spares among
 * them. Does not wait. */
json_t *array_sections(const json_t *examined);
