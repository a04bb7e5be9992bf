/* A running job's progress on standard error: a bar on a terminal, and otherwise plain lines. */
#pragma once

#include "daemon/command.h"
#include "daemon/config.h"
#include "runtime/loop.h"

#define PROGRESS_PERIOD (250 * MILLISECOND)

/* All zeros is one that has shown nothing. Main thread only. */
struct progress {
    int64_t next_line;
};

/* Before anything is written to standard error. */
void progress_prepare(void);
/* Whether to show it, this long after the job began. Lines come ever more rarely. */
bool progress_is_due(struct progress *progress, int64_t elapsed);
/* `job` is as progress_json() gives it. */
void progress_show(const char *array, const json_t *job);
/* Takes the bar away. */
void progress_end(void);

/* As run_remotely(), for a job, and shows its progress meanwhile. */
json_t *progress_run_remotely(const struct config *config, const struct command *command);
