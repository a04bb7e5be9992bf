/* A job's progress and result, in JSON. Loop thread only. */
#pragma once

#include "job/job.h"

/* What the array went through, which assembling it again has erased. */
struct ending {
    bool wrote, dropped;
};

/* Before the array is looked at again: keeps or drops what `status` says of a refused sync. */
void report_refusal(const struct job *job);
/* Sets the job's outcome and report from the array as it now is, and raises its events. */
void report_ending(struct job *job, const struct ending *ending);
