/* Makes room on the parity members for more rows. */
#pragma once

#include "job/job.h"

/* Refuses if a block device is too small. Writes nothing. */
int grow_check(struct job *job, uint64_t rows);
/* Extends files, and moves the records: copy, flush, then switch the label. Waits. If it fails,
 * what was protected still is. */
int grow(struct job *job, uint64_t rows);
