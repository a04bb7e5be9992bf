/*
 * Changing an array's shape: what `grow` and `retire` share. Each goes in stages, and the label
 * alone says which comes next. So a crash or a cancel leaves nothing else to resume from.
 *
 * A stage that changes k, m or the place of the records ends with a *switch*: clients wait, the
 * volume stops, the labels get the new shape, and the supervisor assembles the array and runs the
 * job again. Calls wait, and return as the jobs of job.h do. Loop thread only.
 */
#pragma once

#include "job/job.h"

/* The job that finishes what the label has begun, or JOB_NONE. Does not wait. */
enum job_kind shape_unfinished(const struct label *label);

/* Its first rebuild has not finished. */
bool is_new_parity(const struct array *array, const struct member *member);

/* What the configuration lists, or the disks have, beyond the label. The caller frees the list.
 * Does not wait. */
struct action *shape_list_waiting(const struct array *array, unsigned *count);

/* Fails the job if it must stop, or if any member but `except`, which may be NULL, is out. Does not
 * wait. */
int shape_check(struct job *job, const struct member *except);
/* Before a change begins: that, and all else that it must not build on. */
int shape_check_start(struct job *job, const struct member *except);
/* Between steps: pauses, keeps to the rate limit for the bytes that were read since the last call,
 * and leaves clients as much time as the step has taken since `began`. Ends with shape_check(). */
int shape_rest(struct job *job, int64_t began);
/* Of a write that nothing relies on yet, by member. A full filesystem costs only the job. */
int shape_check_writes(struct job *job, const int *errors);

/* Lets the labels follow metadata devices that have grown. Extends a file that is short of `need`
 * too, unless that is NULL; it is by member. */
int shape_take_sizes(struct job *job, const uint64_t *need);

/* The two halves of a switch. The second frees `next`, which is to be made after the first. */
int shape_stop(struct job *job, const struct member *except);
int shape_switch(struct job *job, struct label *next);

/* The stages. */
int grow_inplace(struct job *job);
int grow_striped(struct job *job);
/* Makes ready to change parity. The second then takes the blocks of a joining data member into it,
 * or those of a leaving one out. It stops if that member is out, unless it is `given_up`. */
int cover_begin(struct job *job);
int cover_run(struct job *job, const struct member *member, bool given_up);
/* The rows that a striped array could have on its members as they are. Does not wait. */
uint64_t striped_room(const struct array *array);
