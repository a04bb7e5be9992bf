/*
 * A grow of a striped array writes where no guard can check first: policy/guard.h. So it begins by
 * reading those places, on each disk that has only been sampled and is not named with --wipe. Calls
 * wait, and return as the jobs of job.h do. Loop thread only.
 */
#pragma once

#include "job/target.h"

/* Adds what the next call would read to the job's actions. Does not wait. */
void sampled_describe(struct job *job);
/* Of the members: all that has never been written. Their guards then end, since the blocks that a
 * grow leaves behind would pass for a stranger's bytes. */
int sampled_read_members(struct job *job);
/* Of a new disk: all of it. */
int sampled_read_target(struct job *job, const struct target *target);
