/* Arrays and their jobs, as the daemon and the command see them. Loop thread only. */
#pragma once

#include "array/tuning.h"
#include "base/error.h"
#include "engine/compute.h"
#include "format/label.h"
#include "io/disk.h"

#include <jansson.h>

#define MAX_SPARES 16
#define MAX_PATHS (MAX_COLUMNS + MAX_SPARES)

enum event {
    EVENT_MEMBER_FAILED,
    EVENT_DEGRADED, /* redundancy is lost */
    EVENT_DAMAGE,
    EVENT_DATA_LOST,
    EVENT_UNPROTECTED, /* a data member has bytes that parity does not cover */
    EVENT_SYNC_REFUSED,
    EVENT_JOB_FINISHED,
    EVENT_JOB_FAILED, /* perhaps with no operator there to see it */
};

/* What arrays need from the process. Owned by the caller, and outlives them. */
struct array_env {
    struct io io;
    struct arena *metadata;  /* for labels, records and the log: 4 MiB or more */
    struct compute *compute; /* may be NULL until a sync, diff, scrub or rebuild is started */
    /* Only for arrays that are served; else NULL. Each is 4 MiB or more. */
    struct arena *payloads, *scratch;
    size_t cache_bytes;      /* of heap, for the records of each striped or exported array */
    struct saver *saver;     /* see array/saved.h; NULL only in tests, where nothing is then kept */
    const char *seen_folder; /* see array/seen.h; NULL only in tests */
    unsigned volumes;        /* how many arrays have one running; they count themselves */
    struct tuning tuning;
    /* Called besides the log. `member` may be NULL, and so may this. Must not wait. */
    void (*event)(void *arg, enum event event, const char *array, const char *member,
                  const char *text);
    void *arg;
};

/* An array as the configuration gives it. */
struct array_spec {
    char name[MAX_NAME_BYTES + 1];
    enum layout layout;
    unsigned k, m;
    unsigned spares;     /* striped */
    uint32_t chunk_size; /* striped: a power of two, from block_size to MAX_CHUNK_SIZE */
    int64_t spare_delay; /* striped: how long a member is out before a spare takes over */
    bool export;         /* inplace */
    bool no_copies;      /* inplace: parity keeps no copies of the data members' ends */
    /* Absolute. inplace: the data, then the parity. striped: k+m disks, then the spares. */
    char *path[MAX_PATHS];
    char *meta[MAX_PARITY];      /* absolute, or NULL */
    char *meta_copy[MAX_PARITY]; /* likewise; only beside a `meta` */
    uint32_t block_size;         /* a power of two */
    unsigned max_change;         /* per cent */
    uint64_t rate_limit;         /* bytes a second, or 0 */
    /* 0: never. */
    int64_t sync_every, scrub_every;
};

static inline bool is_served(const struct array_spec *spec)
{
    return spec->layout == LAYOUT_STRIPED || spec->export;
}

struct array;

/* Copies `spec`, and touches no member yet. */
struct array *array_new(struct array_env *env, const struct array_spec *spec);
/* Stops a running job at a checkpoint, from which it can be resumed, and lets the members go.
 * Waits, also for every other call on this array to return. No new one may be made. */
void array_free(struct array *array);
/* Takes on a new spec, or refuses if a job is running and more than its limits differ. With
 * `dry_run`, only says whether it would. */
int array_respecify(struct array *array, const struct array_spec *spec, bool dry_run,
                    struct error *error);
/* Refuses, with OUTCOME_USAGE, a spec that contradicts its members' labels, and points `key` at
 * the key to blame ("data", "parity", "block_size", "chunk_size", "layout", "meta" or "path").
 * Takes no lock. Waits. */
int array_check_spec(struct array_env *env, const struct array_spec *spec, const char **key,
                     struct error *error);

/*
 * Looks at the members again, unless a job is running, and describes the array. It answers from
 * what is known if that takes longer than `patience`. The first call takes the members' locks.
 */
json_t *array_status(struct array *array, int64_t patience, enum outcome *outcome);
/* From now on it offers its exports whenever it can, takes back members that return, and lets
 * spares take over. Does nothing for a direct array. Does not wait: the next array_status() starts
 * it. */
void array_serve(struct array *array);
/* From now on it notices members that go or return, and tells if it stays out of use. A served
 * array does so already. Does not wait. */
void array_watch(struct array *array);
json_t *array_stats(const struct array *array);

/* The labels on one path, and the configuration section that they imply. Waits. NULL on error. */
json_t *array_examine(struct array_env *env, const char *path, struct error *error);
/* From a list of those, one section for each array: by its newest label, with the spares among
 * them. Does not wait. */
json_t *array_sections(const json_t *examined);

/* Everything that needs the members to itself is a job. An array runs one at a time. */
enum job_kind {
    JOB_NONE,
    JOB_SYNC,
    JOB_SCRUB,
    JOB_REBUILD,
    JOB_DIFF,
    JOB_CREATE,
    JOB_FAIL,
    JOB_DESTROY,
    JOB_ADD_SPARE,
    JOB_PUT_BACK,
    JOB_RELEASE,
};

#define JOB_KINDS (JOB_RELEASE + 1)
#define SAVED_ID_BYTES 48

/* Its command. */
const char *job_word(enum job_kind kind);

struct job_request {
    enum job_kind kind;
    /* By path. Named are those of --changed or --repair, or the ones to rebuild, fail or add. */
    bool named[MAX_PATHS], wipe[MAX_PATHS];
    bool repair, dry_run;
    bool traced;      /* its report is to hold a "trace" */
    bool accept_lost; /* the named members' lost ranges are to stay as they are now */
    bool no_save;     /* what is overwritten need not be saved first */
    char uuid[37];
    char saved_id[SAVED_ID_BYTES]; /* the set to put back */
};

/* The place in `path` of a name such as "data3", "Parity1", "disk2" or "spare1"; or -1. */
int array_path_of(const struct array *array, const char *member);

struct job;

/* Starts a job, and returns a reference to it. NULL if another is running. */
struct job *job_start(struct array *array, const struct job_request *request, struct error *error);
/* Starts, in the background, the job that a stop or a crash interrupted, if there is one. */
void job_resume_interrupted(struct array *array);

enum activity {
    ACTIVITY_NONE,
    ACTIVITY_ROUTINE, /* a sync or a scrub that was scheduled or resumed, or may be about to be */
    ACTIVITY_OTHER,
};

/* None of these four waits. */
enum activity array_activity(const struct array *array);
/* When a JOB_SYNC or a JOB_SCRUB is next due, by loop_now(); or NEVER. */
int64_t array_due(struct array *array, enum job_kind kind);
/* Starts one of those in the background. Only with ACTIVITY_NONE. */
void job_start_scheduled(struct array *array, enum job_kind kind);
/* Raises an event, once, if a paused job of `holder` has long kept one of those from starting. */
void array_tell_if_held(struct array *array, enum job_kind kind, const struct array *holder);

/* Waits until the job has passed its first checks or has ended (true), or until `deadline`. */
bool job_wait_accepted(struct job *job, int64_t deadline);
/* Waits until the job has ended (true), or until `deadline`. */
bool job_wait(struct job *job, int64_t deadline);
/* Its result if it has ended, with "error" if it was refused or failed; else its progress. */
json_t *job_report(const struct job *job, enum outcome *outcome);
/* Drops the reference. The job goes on. A reference stays good after array_free(). */
void job_release(struct job *job);

enum job_control {
    JOB_PAUSE,
    JOB_RESUME,
    JOB_CANCEL, /* waits until the job has ended */
};

int array_control(struct array *array, enum job_control control, struct error *error);
/* The running job as {"kind", "state", "done_bytes", "total_bytes", "scheduled", "rate",
 * "seconds_left"}, or JSON null. Does not wait. */
json_t *array_progress(const struct array *array);
