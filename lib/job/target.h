/* A disk that a job is about to overwrite. Calls wait, and fail the job. Loop thread only. */
#pragma once

#include "job/job.h"

struct target {
    const struct member *member;
    struct disk *disk;
    uint64_t need;   /* bytes */
    uint64_t room;   /* that a file is given if it has to grow */
    bool own;        /* known to be this member, or our half-built copy of it */
    bool may_grow;   /* a blank file that is too small is no mistake */
    bool check_tail; /* it is own, but may hold only zeros past `need` */

    char name[20];
    bool absent, created;
    bool blank;           /* as far as it was read; not known of one that is own, or wiped parity */
    bool sampled;         /* it is blank, but was too large to be read through */
    uint64_t data_before; /* where a reading that found it not blank has stopped, or 0 */
    uint64_t old_size;
    int result;
};

/* All that one job writes to. Start from `{job}`. */
struct targets {
    struct job *job;
    unsigned count;
    struct target items[MAX_PATHS];
};

struct target *targets_add(struct targets *targets, const struct member *member, struct disk *disk,
                           uint64_t need);
/* Locks them, and refuses any that is too small, in use, or neither blank, own nor named with
 * --wipe. Writes nothing. */
int targets_check(struct targets *targets);
/* The one for the member's blocks; all zeros if it has none. Does not wait. */
const struct target *targets_find(const struct targets *targets, const struct member *member);
/* The first step of targets_make(). It leaves every disk as it was. */
int targets_refuse_remote_aliases(struct targets *targets);
/* Makes the absent files, and reserves the space of all but data members. Undone on failure. */
int targets_make(struct targets *targets);
void targets_undo(struct targets *targets);
/* Makes blank those that were there and are not own, apart from data members. */
int targets_clear(struct targets *targets);

/* It has no valid label, and is blank but for where those lie. */
bool has_only_torn_labels(const struct array *array, struct disk *disk);
/* A rebuild was cut off as it labelled this metadata device, which holds nothing else yet. */
bool has_torn_first_label(const struct array *array, const struct member *member);
