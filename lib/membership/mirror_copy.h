/* Makes a mirror's bytes those of its metadata device. Calls wait. Loop thread only. */
#pragma once

#include "membership/array.h"

/* Of a mirror that is linked. Adds the pages that had to be written to `*written`, and flushes. An
 * error goes to the mirror's `mirror_error`. `stop`, unless NULL, is asked between steps; if it
 * says so, false is returned. */
bool mirror_copy(struct array *array, const struct member *member, uint64_t *written,
                 bool (*stop)(const void *arg), const void *arg);
/* Before anything is recovered after a crash: gives each mirror its metadata device's log. From
 * then on it can stand in for the metadata device. */
void mirrors_level_logs(struct array *array);
