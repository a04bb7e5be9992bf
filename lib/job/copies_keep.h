/* Brings the metadata devices' copies of the ends in line with the records. Calls wait. Loop thread
 * only. */
#pragma once

#include "job/job.h"

/* Moves the copies that growing to `rows` would overwrite. -1 if the job has failed. */
int copies_make_way(struct job *job, uint64_t rows);
/* After any job, also one that has failed or was cancelled. */
void copies_after_job(struct job *job);
