/* The meaning of an [array] section of the configuration file. Any thread. */
#pragma once

#include "daemon/setting.h"

/* Adds the array whose heading is the reader's entry, and leaves the reader at `end`. */
int read_array(struct reader *reader, const char *name, const struct ini_entry *end);
