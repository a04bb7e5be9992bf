/* The last step of a rebuild: finds out whether the targets have kept what was written to them. */
#pragma once

#include "job/job.h"

/* Reads those columns, and marks the blocks that differ. A difference from row `written_from` on,
 * where nobody else can have written, flags the member as failing. Waits. */
int read_back_run(struct job *job, const bool *columns, uint64_t written_from);
