/* Steps that a job takes from another file. Those that give an int return as the jobs of job.h do.
 * Calls wait. Loop thread only. */
#pragma once

#include "job/job.h"

/* Gives the unprotected rows of an online array's exports their parity. */
int sync_online(struct job *job);

/* Refuses if a parity member is a block device that is too small for `rows`. Writes nothing. */
int grow_check(struct job *job, uint64_t rows);
/* Extends files, and moves the records: copy, flush, then switch the label. If it fails, what was
 * protected still is. */
int grow(struct job *job, uint64_t rows);

/* Checks data, parity and records against each other from row `first` on, and marks what is wrong
 * in the records. With the request's `repair`, it rewrites damaged copies of the records. */
int scrub_check(struct job *job, uint64_t first);

/* Restores the marked blocks that cannot be anyone's edit. */
int repair_run(struct job *job);
/* Someone may have edited a file while we wrote to it, so its new stamp counts only once all of it
 * has been read again and found unchanged. Does that for each member that is marked as
 * repairing. */
int renew_repaired_stamps(struct job *job);

/* Before a rebuild: saves each block from row `first` on that differs from the last sync, or that
 * lies past the size that is to be restored. If that fails, it keeps none of them. Writes to no
 * member. */
int save_edits_run(struct job *job, const struct member *member, uint64_t first);

/* After a rebuild: reads those columns, and marks the blocks that differ. A difference from row
 * `written_from` on, where nobody else can have written, flags the member as failing. */
int read_back_run(struct job *job, const bool *columns, uint64_t written_from);

/* Whether a rebuild names a member that waits for its new disk. It must then run as a replace, or
 * it would overwrite the old disk. Does not wait. */
bool replace_is_meant(const struct job *job);
/* Moves each member whose key names a new disk. */
int replace_all_that_wait(struct job *job);
/* If the labels name a move that can start again, makes `request` the one for it. Does not wait. */
void replace_resume(const struct array *array, struct job_request *request);

/* Moves the copies of the ends that growing to `rows` would overwrite. */
int copies_make_way(struct job *job, uint64_t rows);
/* After any job, even a failed one: brings the copies of the ends in line with the records. */
void copies_after_job(struct job *job);

/* After any job: makes second meta files anew, and checks them. */
void mirrors_after_job(struct job *job);
/* Whether a rebuild has a second meta file to see to. Does not wait. */
bool mirrors_need_rebuild(const struct array *array);

/* Sets a bit for each row from `first` up to `end` that is a hole, or past the end, in every one of
 * `columns`. Like a read, it tells of the moment at which it was asked. */
void holes_find(struct array *array, const bool *columns, uint64_t first, uint64_t end,
                struct disk_holes *rows);
