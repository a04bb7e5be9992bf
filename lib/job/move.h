/* A move of a member to another disk: replace.c chooses one, move.c has its course,
 * move_target.c the new disk's checks, and move_copy.c the passes. Calls wait, and return as the
 * jobs of job.h do. Loop thread only. */
#pragma once

#include "job/job.h"

struct move {
    struct job *job;
    struct array *array;
    const struct member *member;
    const struct member *standby; /* whose disk it moves to; NULL for its successor */
    struct disk *from, *to;
    bool sampled; /* only samples have shown `to` to be blank */
    bool resumed; /* `to` has an earlier try's blocks, and no label to vouch for that */
    bool zeros;   /* `to` holds zeros wherever the member has blocks */
};

/* With no `standby`, to its successor: see membership/former.h. */
int move_run(struct job *job, const struct member *member, const struct member *standby);

/* Fails the job if a member has gone, or `to` has had an error. Does not wait. */
int move_check(const struct move *move);
/* Checks `to`, notes the move in the labels, and makes `to` ready to be a mirror. */
int move_prepare(struct move *move);
/* Flushes `to`, and sees that it is still the same disk. Returns 0 or -errno. */
int move_check_target(const struct move *move);
/* Refuses a `to` that holds anything but zeros and an earlier try's blocks. */
int move_recognise(const struct move *move);
/* Gives `to` all that the member has, apart from labels. */
int move_copy(const struct move *move);
/* After the move: clears the marks of blocks that only the old disk had wrong. */
int move_clear_marks(const struct move *move);
