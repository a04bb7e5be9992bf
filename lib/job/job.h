/* A job, as the code that does its work sees it. It has the array to itself, clients aside. Loop
 * thread only. */
#pragma once

#include "job/request.h"
#include "policy/protection.h"
#include "policy/tally.h"
#include "store/saved_file.h"
#include "stripe/stripe.h"
#include "volume/volume.h"

/* What is left of a job once it has ended. The supervisor fills it in. */
struct job_report {
    enum outcome outcome;
    int64_t time;
    uint64_t unsynced_bytes;
    bool has_uuid;
    uint8_t uuid[UUID_BYTES];
    unsigned columns;
    char names[MAX_COLUMNS][20]; /* of the members, for `counts` */
    struct range_list lost;
    struct saved_list saved;
    const char *saved_folder;
    struct protection_status protection;
    struct error advice; /* the next step, if it has text or advice */
};

/* Something that a job has done, or with `dry_run` would do, to a disk. */
struct action {
    char text[MAX_PATH_BYTES + 100];
};

struct job {
    struct array *array; /* NULL once it has ended */
    struct volume *volume;
    struct loop *loop;
    struct job_request request;
    char name[MAX_NAME_BYTES + 1]; /* the array's */
    unsigned references;
    struct waiters waiters; /* for it to be accepted, or to end */

    bool unattended; /* started by the daemon, with no operator watching */
    bool scheduled;
    bool yields; /* it makes way for whatever the operator asks */

    /* Set from outside, with a wake of `controls`. */
    bool paused, cancelled;
    bool displaced; /* it is to make way */
    bool closing;   /* the array is being let go */
    struct waiters controls;

    bool accepted;
    bool moves;         /* it moves a member that is still in service */
    bool goes_on;       /* the array is to be assembled anew, and the job run again: shape.h */
    bool awaits_member; /* a change of shape has stopped because a member is out */
    unsigned switches;
    struct disk_info checked[MAX_PARITY]
                            [2]; /* a new parity's disk and metadata device, by a grow */
    uint64_t rested_bytes;
    bool in_label; /* the label names it as unfinished */
    int64_t started, next_read;
    int64_t paused_at, paused_for; /* the pause that it is in, and those before */
    uint64_t read_bytes, written_bytes, done_bytes, total_bytes, resumed_bytes;
    struct counts counts;
    bool unsaved[MAX_DATA];       /* it has warned of bytes that were too damaged to be saved */
    struct ranges lost[MAX_DATA]; /* besides those that the records hold */
    struct copies copies;         /* of the ends; empty until a request needs them */
    struct trace *trace;          /* or NULL */

    struct error *warnings;
    struct action *actions;
    unsigned warning_count, action_count;
    bool failed;
    struct error error;
    bool put_off; /* a scheduled sync has found a released member in use, which is no fault */
    bool left_differences; /* a sync has ended without taking them all in */
    char culprit[20];      /* the member that a refusal is about, if any */
    struct job_report report;
};

/* Keeps the first cause. Returns -1. */
#define job_fail(job, ...) job_refuse(job, ADVISE_NOTHING, NULL, __VA_ARGS__)
/* The same, with advice about `member`, which may be NULL. */
int job_refuse(struct job *job, enum advice_kind kind, const struct member *member,
               const char *format, ...) __attribute__((format(printf, 4, 5)));
int job_fail_with(struct job *job, const struct error *error);
int job_fail_write(struct job *job, const struct member *member, int error);
int job_fail_writer(struct job *job, const struct member *member);
int job_fail_rebuild(struct job *job, const struct member *member);
/* The message for an `error` from saved_keep(). `partly`: other blocks of the member may have been
 * saved and overwritten already. */
struct error unsaved_message(const struct job *job, const struct member *member,
                             const struct error *error, bool partly);
int job_fail_unsaved(struct job *job, const struct member *member, const struct error *error);
void job_warn_with(struct job *job, const struct error *warning);
void job_advise(struct job *job, enum advice_kind kind, const struct member *member,
                const char *format, ...) __attribute__((format(printf, 4, 5)));
#define job_warn(job, ...) job_advise(job, ADVISE_NOTHING, NULL, __VA_ARGS__)
/* For each group of members that are on one drive or one host. Waits. */
void job_warn_of_shared_drives(struct job *job);
/* Adds to its `actions`. */
void job_act(struct job *job, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* It has passed its first checks. */
void job_accept(struct job *job);
/* Of a job that takes exactly one. */
const struct member *job_named_member(const struct job *job);
bool job_must_stop(const struct job *job);
/* If it must, fails it with the words for that, and returns -1. */
int job_stop_if_told(struct job *job);
void job_set_paused(struct job *job, bool paused);
/* Makes ready to write, and names the job in the label in memory. Waits. */
int job_begin_writes(struct job *job, enum label_job kind);
/* Offline, rows have records only below `recorded_rows`. This moves that boundary past the records
 * that a volume has left beyond it. Waits. */
int job_adopt_records(struct job *job);
/* Refuses if more members are absent than parity covers. */
int job_refuse_absences(struct job *job);
int job_refuse_swaps(struct job *job);
/* Refuses a disk that was replaced, unless the operator has given up what it holds. */
int job_refuse_displaced(struct job *job, const struct member *member);
/* Refuses a whole disk in the place of a member with no label that was on a partition of it. */
int job_refuse_enclosing(struct job *job, const struct member *member);
/* Refuses if it is mounted read-write, adding `next` to the message. Waits. */
int job_refuse_mounted(struct job *job, const char *name, struct disk *disk, const char *next);

/* The jobs. Each waits, and returns -1 after job_fail() or array_halt(). What they leave in the
 * label in memory is committed afterwards. */
int run_create(struct job *job);
int run_sync(struct job *job);
int run_diff(struct job *job);
int run_scrub(struct job *job);
int run_rebuild(struct job *job);
int run_replace(struct job *job);
int run_grow(struct job *job);
int run_retire(struct job *job);
int run_fail(struct job *job);
int run_destroy(struct job *job);
int run_add_spare(struct job *job);
int run_put_back(struct job *job);
int run_release(struct job *job);
