/* The parts of a scrub. Each waits. */
#pragma once

#include "job/pass.h"

/* Checks data, parity and records against each other from row `first` on, and marks what is wrong
 * in the records. With the request's `repair`, it rewrites damaged copies of the records. */
int scrub_check(struct job *job, uint64_t first);
/* Restores the marked blocks that cannot be anyone's edit. */
int scrub_mend(struct job *job);
/* Someone may have edited a file while we wrote to it, so its new stamp counts only once all of it
 * has been read again and found unchanged. Does that for each member that is marked as mending. */
int renew_mended_stamps(struct job *job);
