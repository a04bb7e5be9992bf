/* What a job is asked to do. Any thread. */
#pragma once

#include "membership/spec.h"

/* Everything that needs the members to itself is a job. An array runs one at a time. */
enum job_kind {
    JOB_NONE,
    JOB_SYNC,
    JOB_SCRUB,
    JOB_REBUILD,
    JOB_REPLACE,
    JOB_GROW,
    JOB_RETIRE,
    JOB_DIFF,
    JOB_CREATE,
    JOB_FAIL,
    JOB_DESTROY,
    JOB_ADD_SPARE,
    JOB_PUT_BACK,
    JOB_RELEASE,
};

#define JOB_KINDS (JOB_RELEASE + 1)

/* Its command. */
const char *job_word(enum job_kind kind);

struct job_request {
    enum job_kind kind;
    /* By path. Named are those whose edits are to be kept or undone, or the ones to rebuild,
     * move, fail or add. */
    bool named[MAX_PATHS], wipe[MAX_PATHS];
    bool wipe_keys[MAX_PATHS]; /* of a grow of an inplace array, in place of `wipe`: by key_number()
                                */
    bool
        as_listed; /* those paths are the configuration's, which may list more than the label has */
    bool repair, dry_run;
    bool traced;      /* its report is to hold a "trace" */
    bool accept_lost; /* the named members' lost ranges are to stay as they are now */
    bool no_save;     /* what is overwritten need not be saved first */
    char uuid[37];
    char saved_id[SAVED_ID_BYTES]; /* the set to put back */
};

/* For whoever has started a job, and so holds a reference to it. Loop thread only. */
struct job;

/* Waits until the job has passed its first checks or has ended (true), or until `deadline`. */
bool job_wait_accepted(struct job *job, int64_t deadline);

/* Waits until the job has ended (true), or until `deadline`. */
bool job_wait(struct job *job, int64_t deadline);

/* Drops the reference. The job goes on. A reference stays good after supervisor_free(). */
void job_release(struct job *job);
