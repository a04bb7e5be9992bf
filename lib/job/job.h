/* A job, as the code that does its work sees it. It holds the array's lock. Loop thread only. */
#pragma once

#include "array/copies.h"

/* Blocks, by column. */
struct counts {
    uint64_t changed[MAX_COLUMNS], damaged[MAX_COLUMNS], unknown[MAX_COLUMNS];
    uint64_t repaired[MAX_COLUMNS];
};

struct job {
    struct array *array; /* NULL once it has ended */
    struct loop *loop;
    struct job_request request;
    char array_name[MAX_NAME_BYTES + 1];
    char name[SHELL_WORD_BYTES(MAX_NAME_BYTES)]; /* the same for messages, which advise commands */
    unsigned references;
    bool unattended; /* started by the daemon, with no operator watching */
    bool scheduled;
    bool yields, displaced; /* it makes way for whatever the operator asks; and has been told to */
    bool accepted, paused, cancelled;
    bool moves;    /* a rebuild of a member that is still in service */
    bool in_label; /* the label names it as unfinished */
    struct waiters waiters;

    int64_t started, next_read;
    int64_t paused_at, paused_for; /* the pause that it is in, and those before */
    uint64_t read_bytes, written_bytes, done_bytes, total_bytes, resumed_bytes;
    struct counts counts;
    bool takes_damage[MAX_DATA];  /* what the records call damage, the operator calls edits */
    bool unsaved[MAX_DATA];       /* it has warned of bytes that were too damaged to be saved */
    struct ranges lost[MAX_DATA]; /* besides those that the records hold */
    struct copies copies;         /* of the ends; empty until row_find_copies() needs them */
    json_t *warnings, *actions;
    struct trace *trace; /* or NULL */

    bool failed;
    struct error error;
    bool put_off; /* a scheduled sync has found a released member in use, which is no fault */
    bool left_differences; /* a sync has ended without taking them all in */
    char culprit[20];      /* the member that a refusal is about, if any */
    enum outcome outcome;
    json_t *report;
};

/* A format and its arguments, for an error from saved_keep(). */
#define UNSAVED_TEXT(member, error)                                                                \
    "%s was not overwritten, since what it holds may be an edit, and cannot be saved first: "      \
    "%.2000s. To overwrite it unsaved, add --no-save",                                             \
        (member)->name, (error)->text

/* The same, where other blocks of the member may have been saved and overwritten already. */
#define PARTLY_UNSAVED_TEXT(member, error)                                                         \
    "some blocks of %s were not overwritten, since they may be edits, and cannot be saved first: " \
    "%.2000s. To overwrite them unsaved, add --no-save. Other blocks may have been overwritten: "  \
    "to keep edits, first put back each set that gpuraid saved lists for them",                    \
        (member)->name, (error)->text

/* Keeps the first cause. Returns -1. */
int job_fail(struct job *job, const char *format, ...) __attribute__((format(printf, 2, 3)));
int job_fail_with(struct job *job, const struct error *error);
int job_fail_write(struct job *job, const struct member *member, int error);
int job_fail_writer(struct job *job, const struct member *member);
int job_fail_rebuild(struct job *job, const struct member *member);
/* `error` is from saved_keep(). */
int job_fail_unsaved(struct job *job, const struct member *member, const struct error *error);
void job_warn(struct job *job, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* It has passed its first checks. */
void job_accept(struct job *job);
/* Of a job that takes exactly one. */
struct member *job_named_member(const struct job *job);
bool job_must_stop(const struct job *job);
void job_set_paused(struct job *job, bool paused);
/* Makes ready to write, and names the job in the label in memory. Waits. */
int job_begin_writes(struct job *job, enum label_job kind);
/* Refuses if more members are absent than parity covers. */
int job_refuse_absences(struct job *job);
/* Refuses a disk that was replaced, unless it is named with --wipe. */
int job_refuse_retired(struct job *job, const struct member *member);
/* Refuses a whole disk in the place of a member with no label that was on a partition of it. */
int job_refuse_enclosing(struct job *job, const struct member *member);
/* Refuses if it is mounted read-write, adding `next` to the message. Waits. */
int job_refuse_mounted(struct job *job, const char *name, struct disk *disk, const char *next);

/* The jobs. Each waits, and returns -1 after job_fail() or array_halt(). What they leave in the
 * label in memory is committed afterwards, so it must be true at every return. */
int run_create(struct job *job);
int run_sync(struct job *job);
int run_diff(struct job *job);
int run_scrub(struct job *job);
int run_rebuild(struct job *job);
int run_fail(struct job *job);
int run_destroy(struct job *job);
int run_add_spare(struct job *job);
int run_put_back(struct job *job);
int run_release(struct job *job);
/* In their place while a volume runs. */
int run_live_sync(struct job *job);
int run_live_scrub(struct job *job);
int run_live_rebuild(struct job *job);
int run_live_fail(struct job *job);
/* A rebuild of a member that is in service: copies it to a standby path, which then takes over. */
int run_live_move(struct job *job, struct member *member, struct member *standby);

/* Stops the running job if it is one that yields. Waits. */
void job_displace(struct array *array);
/* With nobody waiting for it. No job may be running. */
void job_start_unattended(struct array *array, const struct job_request *request);
