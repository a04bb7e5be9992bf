/* Holds a configuration against what is at its paths. Writes and locks nothing. These wait. */
#pragma once

#include "daemon/check_paths.h"
#include "membership/env.h"

/* Refuses an array whose geometry contradicts its labels. */
int check_labels(const char *file, const struct array_config *array, struct array_env *env,
                 struct error *error);

/* Refuses an on_event that cannot be run. Blocks instead of waiting. */
int check_hook(const struct config *config, struct error *error);

/* Reads the file that tls_psk names, if any, into `config`. Blocks instead of waiting. */
int load_keys(struct config *config, struct error *error);

/* Loads `file` off the loop's thread and makes every check. Free `config` even if it fails. */
int check_file(struct config *config, const char *file, struct array_env *env, struct error *error);
