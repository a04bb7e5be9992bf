/* sync of an online array: gives the unprotected rows of its exports their parity. */
#pragma once

#include "job/job.h"

/* As the jobs of job.h. */
int sync_online(struct job *job);
