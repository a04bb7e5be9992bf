/* An array's status, as plain data. daemon/report puts it into JSON and words. */
#pragma once

#include "ends/copies_status.h"
#include "job/request.h"
#include "policy/protection.h"
#include "policy/tally.h"
#include "supervisor/timetable.h"

struct job;

enum array_state {
    ARRAY_NEW,
    ARRAY_HEALTHY,
    ARRAY_UNSYNCED,
    ARRAY_DEGRADED,
    ARRAY_FAILED,
};

/* The array's state, and the one thing to do next. */
struct array_verdict {
    enum array_state state;
    enum outcome confirmed; /* the outcome without what is only suspected; a job ends with it */
    struct error advice;    /* its `outcome` is that of the status */
};

struct member_status {
    char name[20];
    const char *role, *state;
    char *path, *meta, *meta_copy;   /* the last two may be NULL */
    char *detail;                    /* or NULL */
    enum advice_kind advice;         /* follows the detail */
    char healed_set[SAVED_ID_BYTES]; /* for that advice */
    uint64_t data_offset, size, damaged_blocks, unprotected_bytes;
    bool mounted, released, write_protected, slow;
};

struct job_progress {
    enum job_kind kind;
    bool paused, scheduled;
    uint64_t done_bytes, total_bytes;
    double rate; /* bytes a second: the mean over this run, less its pauses */
};

/* Of one kind of job, in this process. */
struct history {
    uint64_t results[RESULT_COUNT];
    struct timetable timetable;
    bool failure_told;  /* of one that the daemon tries again and again */
    int64_t pause_told; /* when the pause began that is known to hold it back */
};

struct array_status {
    /* As of the last look at the members, or the last change to one. */
    struct array_verdict verdict;
    bool labelled; /* a label was found, and so the next four are known */
    uint8_t uuid[UUID_BYTES];
    int64_t last_sync, last_scrub; /* seconds since 1970, or 0 */
    uint64_t size;                 /* of its first export */
    unsigned tolerates;
    unsigned member_count;
    struct member_status *members; /* in the order of the configuration */
    struct action *waiting;        /* what a grow would take in */
    unsigned waiting_count;
    struct range_list lost, undecided;
    struct copies_status ends;
    struct protection_status protection;
    bool looked; /* false until the first look has ended */
    bool read_only, suspended;
    struct error fault;

    /* As of the call that gave it out. */
    enum outcome outcome;
    bool sync_blocked; /* a guard has stopped a sync, or will */
    bool exports_off;  /* it has been created and is to be served, but is not */
    struct job_progress job;
    int64_t next_sync, next_scrub; /* seconds since 1970, or 0 for never */
    struct history history[JOB_KINDS];
};

/* Of a job that is running. Takes NULL, and then gives JOB_NONE. */
struct job_progress job_progress(const struct job *job);
