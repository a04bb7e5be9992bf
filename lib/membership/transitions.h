/*
 * Every change to the state of a member. A member has two states: that of its entry in the label,
 * which outlasts the process, and the one that this process has found it in. The table in
 * transitions.c says what each transition does to both. A transition changes only memory; the next
 * write of the labels (quorum.h) makes it durable. Nothing here waits.
 */
#pragma once

#include "membership/array.h"

enum transition {
    /* Out of service. */
    ON_ABSENCE,         /* a job is about to write without it */
    ON_MISSED_WRITES,   /* a volume goes on without it, and takes it back when it returns */
    ON_FAILURE,         /* it stays out until the operator has it rebuilt */
    ON_TAKE_OUT,        /* the same, since the operator says so of an online array */
    ON_FOREIGN_BYTES,   /* the same, since it holds something that is not ours to overwrite */
    ON_LOSS_OF_RECORDS, /* its metadata device takes no more writes */
    ON_ERROR,           /* this process stops using it */
    ON_LOST_FILESYSTEM, /* its file is absent, since a filesystem is not mounted */
    ON_UNFIT_TO_SERVE,  /* it is half built, and cannot go on from where it was */
    ON_REPLACEMENT,     /* another disk has taken its place */

    /* Back into service. */
    ON_PRESUMPTION, /* samples do not know it, but the job at hand is about to compare all of it */
    ON_READMISSION, /* it was only taken out, and a scrub has compared it */
    ON_REBUILD_START,
    ON_NEW_DISK,       /* the rebuild is onto another disk than the one that was failing */
    ON_JOIN,           /* the labels know of its rebuild, so it takes writes */
    ON_DATA_REBUILT,   /* offline */
    ON_PARITY_REBUILT, /* offline */
    ON_CAUGHT_UP,      /* online */
    ON_RECORDS_REBUILT,
    ON_MOVE_START,
    ON_MOVE_GIVEN_UP,
    ON_MOVE,           /* it is on a new disk, which has none of the old one's troubles */
    ON_MOVE_OF_BLOCKS, /* the same, but its meta file stays */

    /* Health: see health.h. */
    ON_FAILING,
    ON_SUSPICION,
    ON_UNPROVEN, /* its only meta file may be the older of two */
    ON_SCRUBBED,
    ON_SCRUBBED_FAULTLESS,
    ON_BAD_RECORDS,
    ON_SOUND_RECORDS,

    /* What has been written to it, and what may be. */
    ON_PARITY_WRITE,
    ON_SAMPLED_BLANK, /* only samples have shown it to be blank, so first writes are guarded */
    ON_GUARD_LIFTED,
    ON_WIPE_ALLOWED, /* to a rebuild that has begun, which saves a data member's bytes first */
    ON_SAVING_WAIVED,
    ON_REPAIR_START, /* our own writes are about to move its mtime */
    ON_REPAIR_END,
    ON_GAPS_LEFT, /* a rebuild could not restore some of its blocks */
    ON_GAPS_FILLED,

    /* Edits to a bare data member. */
    ON_RELEASE,
    ON_SYNC_START,
    ON_CHANGES_VOUCHED, /* the operator says that its differences are edits */
    ON_CHANGES_FOUND,
    ON_CHANGES_TAKEN,
    ON_STAMP_RENEWED,
    ON_OUTGROWTH, /* it was edited while it was larger than parity covers */
    ON_FULL_COVER,
    /* Changes of shape. */
    ON_JOINED,
    ON_RETIREMENT_START,

    TRANSITIONS,
};

void member_change(struct array *array, const struct member *member, enum transition transition);
/* The same, and sets the member's `detail`. */
void member_change_because(struct array *array, const struct member *member,
                           enum transition transition, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/*
 * A member's first state is a finding, not a transition. Whoever examines a disk describes it in a
 * draft, which is a copy of the member, and then has the draft adopted.
 */
void draft_set(struct member *draft, enum member_state state, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* The same, with the usual words. */
void draft_set_stale(struct member *draft);
void draft_set_rebuilding(struct member *draft);
void draft_set_unwritable(struct member *draft, int error);
/* Online, only a rebuild puts a member into service, so one that is adopted is at best stale. */
void draft_adopt(struct array *array, const struct member *draft);
