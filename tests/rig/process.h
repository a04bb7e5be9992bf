/* The model's process, which runs jobs, and is cut off in the middle of them. Each call waits. */
#pragma once

#include "tests/rig/model.h"

void process_start(struct model *model);
void process_restart(struct model *model);
/* Runs a job, perhaps with a mishap in it, and has it judged. A process is running afterwards. */
void process_run(struct model *model, const struct job_request *request);
/* Has a status judged. */
void process_look(struct model *model);
