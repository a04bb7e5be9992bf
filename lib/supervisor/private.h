/* The inside of lib/supervisor. */
#pragma once

#include "job/job.h"
#include "membership/find.h"
#include "supervisor/status.h"

enum standing {
    STANDING_FINE,
    STANDING_SPARE,
    STANDING_JOINING, /* being rebuilt, or about to be */
    STANDING_OUT,
};

/* How much of a data member parity does not protect, from the least to the most. */
enum exposure {
    EXPOSURE_NONE,
    EXPOSURE_EDITED,
    EXPOSURE_RELEASED,
    EXPOSURE_MOUNTED,
    EXPOSURE_UNCOVERED,
    EXPOSURE_NO_ROOM,
};

/* What events have been raised for. */
struct reported {
    enum standing standing[MAX_PATHS]; /* by path */
    enum exposure exposure[MAX_DATA];
    bool mirror_amiss[MAX_COLUMNS];
    unsigned members_out;
    bool unreachable;
    uint64_t lost_bytes;
};

struct supervisor {
    struct array *array;
    struct loop *loop;
    struct volume volume;
    struct job *job;

    /* Its holder, a job or a look, may assemble the array, and take it online or offline. */
    struct lock lock;
    unsigned callers; /* fibers that supervisor_free() waits for */
    uint64_t refreshes_wanted, refreshes_done;
    bool job_assembling; /* so a fresh status is on its way */
    bool closing;
    struct waiters changed; /* any of these */

    bool watched;
    bool resuming;           /* it is being found out whether a job was interrupted */
    bool rebuild_declined;   /* the operator has cancelled one, so none starts by itself */
    bool scrub_declined;     /* likewise a scrub, also if one has failed */
    bool shape_declined;     /* likewise a change of shape that is unfinished */
    uint64_t moves_declined; /* likewise moves, until the view's `failings` reaches this */

    struct error refusal; /* of the last sync, if no member's state shows why; else OUTCOME_OK */
    struct array_status status;
    uint64_t status_epoch;
    struct reported reported;
};

void supervisor_enter(struct supervisor *supervisor);
void supervisor_leave(struct supervisor *supervisor);

enum look {
    LOOK_ONLY,       /* stops the volume */
    LOOK_TO_SERVE,   /* starts it if the array is served */
    LOOK_TO_WORK,    /* also if a job needs it */
    LOOK_IN_PASSING, /* as LOOK_TO_SERVE, but reads nothing from members that seem as they were */
};

/* Brings what is known of the array up to date, and publishes its status. The caller holds the
 * lock. Waits. */
void upkeep_look(struct supervisor *supervisor, enum look look, struct waivers waivers);

/* The rest of this file does not wait, but for job_displace(). */
/* Renews the status, and raises an event for each turn for the worse. */
void status_publish(struct supervisor *supervisor);
/* The status before the first look has ended. */
void status_reset(struct supervisor *supervisor);
void status_free(struct array_status *status);
const char *member_state_word(const struct array *array, const struct member *member);
/* What to do about a member on standby that could be a spare; or ADVISE_NOTHING. */
enum advice_kind standby_advice(const struct array *array, const struct member *member);

void verdict_reach(const struct supervisor *supervisor, struct array_verdict *verdict);
unsigned tolerated_losses(const struct array *array);

void events_raise(struct supervisor *supervisor);
/* The part of that which a job puts off until its end, since a sync is about to take edits in. */
void events_raise_exposures(struct supervisor *supervisor);

/* The time between two of JOB_SYNC or JOB_SCRUB; or 0. */
int64_t interval_of(const struct array *array, enum job_kind kind);

/* Stops the running job if it is one that yields. */
void job_displace(struct supervisor *supervisor);
/* With nobody waiting for it. No job may be running. */
void job_start_unattended(struct supervisor *supervisor, const struct job_request *request);
/* Likewise, goes on with a change of shape, if one is unfinished and can go on. */
void job_resume_shape(struct supervisor *supervisor);
/* Fails the job with these words, followed by the status's advice. Returns -1. */
int job_fail_as_status(struct supervisor *supervisor, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* What the array went through in a job, which assembling it again has erased. */
struct ending {
    bool wrote, dropped;
};

/* Before the array is looked at again: keeps or drops what the status says of a refused sync. */
void report_refusal(struct supervisor *supervisor);
/* Fills in the job's report from the array as it now is, and raises its events. */
void report_ending(struct supervisor *supervisor, const struct ending *ending);
