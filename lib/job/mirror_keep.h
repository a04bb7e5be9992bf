/* Makes second meta files anew, and checks them. Loop thread only. */
#pragma once

#include "job/job.h"

/* After any job. Waits. */
void mirrors_after_job(struct job *job);
/* Whether a rebuild has one to see to. Does not wait. */
bool mirrors_need_rebuild(const struct array *array);
