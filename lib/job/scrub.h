/* The checking half of a scrub. Waits. */
#pragma once

#include "job/job.h"

/* Checks data, parity and records against each other from row `first` on, and marks what is wrong
 * in the records. With the request's `repair`, it rewrites damaged copies of the records. */
int scrub_check(struct job *job, uint64_t first);
