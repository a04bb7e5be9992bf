/* The repairing half of a scrub. Keeps its own writes from looking like edits. Calls wait. */
#pragma once

#include "job/job.h"

/* Restores the marked blocks that cannot be anyone's edit. */
int repair_run(struct job *job);
/* Someone may have edited a file while we wrote to it, so its new stamp counts only once all of it
 * has been read again and found unchanged. Does that for each member that is marked as
 * repairing. */
int renew_repaired_stamps(struct job *job);
