/*
 * The top of the library: one supervisor for each array. It decides when the array is assembled,
 * when it is online, and which job runs, and it publishes the array's status. Nothing below it
 * knows of it. Loop thread only.
 */
#pragma once

#include "job/request.h"
#include "membership/env.h"

struct array;
struct job;
struct array_status;
struct supervisor;
struct volume;

/* Copies `spec`, and touches no member yet. */
struct supervisor *supervisor_new(struct array_env *env, const struct array_spec *spec);
/* Stops a running job at a checkpoint, from which it can be resumed, and lets the members go.
 * Waits, also for every other call on this supervisor to return. No new one may be made. */
void supervisor_free(struct supervisor *supervisor);
/* Takes on a new spec, or refuses if a job is running and more than its limits differ. With
 * `dry_run`, only says whether it would. */
int supervisor_respecify(struct supervisor *supervisor, const struct array_spec *spec, bool dry_run,
                         struct error *error);

/* None of these three waits. */
const struct array *supervisor_array(const struct supervisor *supervisor);
struct volume *supervisor_volume(struct supervisor *supervisor);
/* What is known now. It holds until the caller next waits. */
const struct array_status *supervisor_status(struct supervisor *supervisor);
/* The same after a new look at the members, unless a job is running. It answers from what is known
 * if that takes longer than `patience`. The first look takes the members' locks. */
const struct array_status *supervisor_refresh(struct supervisor *supervisor, int64_t patience);

/* From now on it offers its exports whenever it can, takes back members that return, and lets
 * spares take over. Does nothing for an array without exports. Does not wait: the next look starts
 * it. */
void supervisor_serve(struct supervisor *supervisor);
/* From now on it notices members that go or return, and tells if it stays out of use. A served
 * array does so already. Does not wait. */
void supervisor_watch(struct supervisor *supervisor);

/* Starts a job, and returns a reference to it. NULL if another is running. */
struct job *job_start(struct supervisor *supervisor, const struct job_request *request,
                      struct error *error);
/* Starts, in the background, the job that a stop or a crash interrupted, if there is one. */
void job_resume_interrupted(struct supervisor *supervisor);

enum activity {
    ACTIVITY_NONE,
    ACTIVITY_ROUTINE, /* a sync or a scrub that was scheduled or resumed, or may be about to be */
    ACTIVITY_OTHER,
};

enum job_control {
    JOB_PAUSE,
    JOB_RESUME,
    JOB_CANCEL, /* waits until the job has ended */
};

int supervisor_control(struct supervisor *supervisor, enum job_control control,
                       struct error *error);

/* None of the rest waits. */
enum activity supervisor_activity(const struct supervisor *supervisor);
/* When a JOB_SYNC or a JOB_SCRUB is next due, by loop_now(); or NEVER. */
int64_t supervisor_due(struct supervisor *supervisor, enum job_kind kind);
/* Starts one of those in the background. Only with ACTIVITY_NONE. */
void job_start_scheduled(struct supervisor *supervisor, enum job_kind kind);
/* Raises an event, once, if a paused job of `holder` has long kept one of those from starting. */
void supervisor_tell_if_held(struct supervisor *supervisor, enum job_kind kind,
                             const struct supervisor *holder);
