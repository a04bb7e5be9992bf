/*
 * Writes the records anew, for another shape or at another place, clear of the old ones. Clients go
 * on changing the old ones, so each unit of rows that has changed since it was copied is copied
 * again. Clients wait only for that. Nothing relies on the new table until the switch. Calls wait,
 * and return as the jobs of job.h do. Loop thread only.
 */
#pragma once

#include "job/job.h"

/* Gives each row below `end` the record of `plan`'s row that is `shift` higher, and fills in the
 * plan's map and zones. If it succeeds, it has ended with shape_stop(). */
int table_rewrite(struct job *job, struct label *plan, uint64_t end, uint64_t shift);

/* The array's label, with the plan's shape and table. The entries that it gains are zeros. The
 * caller frees it. Does not wait. */
struct label *table_label(const struct array *array, const struct label *plan);

/* The first row from `row` on whose record has a written block; or `end`. */
uint64_t next_written_row(struct array *array, uint64_t row, uint64_t end);
