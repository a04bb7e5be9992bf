/* Before a rebuild overwrites a data member's own disk: saves what may be edits. */
#pragma once

#include "job/job.h"

/* Saves each block from row `first` on that differs from the last sync, or that lies past the size
 * that is to be restored. If that fails, it keeps none of them. Writes to no member. Waits. */
int save_edits_run(struct job *job, const struct member *member, uint64_t first);
