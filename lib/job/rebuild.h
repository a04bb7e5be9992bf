/*
 * A rebuild. rebuild.c has its course, which is the same online and offline: the labels hear of the
 * targets, the targets join, refill.c restores their blocks, and they are put into service. What
 * differs is which disks may be overwritten, and where a rebuild may start. Calls wait.
 */
#pragma once

#include "job/refill.h"
#include "membership/join.h"

struct rebuild {
    struct job *job;
    struct array *array;
    struct targets targets;
    struct refill refill;     /* has the columns that are to be rebuilt */
    bool serves[MAX_COLUMNS]; /* online: it is half built, has missed no write, and is unchecked */
    bool readmits[MAX_DATA];  /* offline: it was only taken out, and is still itself */
    const struct member
        *replaced[MAX_COLUMNS]; /* online: where the column's former holder is now, or NULL */
};

/* Those that return an int give 0, or -1 if the job has failed. */
struct rebuild_policy {
    /* Chooses the targets, checks them, and makes the absent files. It may find nothing to do. */
    int (*choose)(struct rebuild *rebuild);
    /* Of a target that has yet to join. Does not wait. */
    struct rebuild_terms (*terms)(const struct rebuild *rebuild, const struct member *member);
    /* Puts the targets into service, if `filled`. */
    int (*finish)(struct rebuild *rebuild, bool filled);
};

extern const struct rebuild_policy offline_rebuild;
extern const struct rebuild_policy online_rebuild;

/* For a `choose` that finds nothing to do. `which` is "", or words that qualify "no member". */
int rebuild_nothing(struct job *job, const char *which);
/* Offline, after the rebuild of any others. */
int rebuild_readmit(struct rebuild *rebuild);
