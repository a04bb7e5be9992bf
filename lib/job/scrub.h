/* The two halves of a scrub. Both wait. */
#pragma once

#include "job/pass.h"

/* Checks data, parity and records against each other from row `first` on, and marks what is wrong
 * in the records. With the request's `repair`, it rewrites damaged copies of the records. */
int scrub_check(struct job *job, uint64_t first);
/* Restores the marked blocks that cannot be anyone's edit. */
int scrub_mend(struct job *job);
