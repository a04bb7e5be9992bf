/*
 * Moving a member that is in service to another disk, at no cost in redundancy.
 *
 * The new disk is a mirror of the old one: it gets every write of blocks, records and the journal,
 * while a pass copies what was there before. It keeps the label of a spare until it is whole, so
 * after a crash the move only starts again. Then the two change places. The old disk is the mirror
 * until the labels say so everywhere, since a crash before that may find it to be the member.
 */
#pragma once

#include "job/job.h"

/* As the jobs of job.h. */
int move_run(struct job *job, const struct member *member, const struct member *standby);
