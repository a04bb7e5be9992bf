/*
 * The model test. A schedule (schedule.c) plays the operator, and mishaps (mishaps.c) play the user
 * and the hardware. The oracle (oracle.c) keeps a plain copy of the data, and holds the array to
 * its promises. It learns nothing from the array but its replies and its writes.
 */
#pragma once

#include "tests/rig/bed.h"

#define MODEL_MAX_DATA 5
#define MODEL_MAX_PARITY 3

/* How often each thing has happened, so that a schedule cannot go slack unnoticed. */
enum tally {
    TALLY_EDITS,
    TALLY_RESIZES,
    TALLY_SYNCS,
    TALLY_REFUSED_SYNCS,
    TALLY_ROT,
    TALLY_METADATA_ROT,
    TALLY_BAD_SECTORS,
    TALLY_MENDED_BLOCKS,
    TALLY_LOSSES,
    TALLY_WRECKS,
    TALLY_TAKEN_OUT,
    TALLY_REBUILDS,
    TALLY_REBUILDS_AFTER_TORN_SYNC,
    TALLY_LISTED_BLOCKS,
    TALLY_STALE_COPIES,
    TALLY_VANISHINGS,
    TALLY_HANGS,
    TALLY_IO_ERRORS,
    TALLY_CUTS,
    TALLY_CUTS_IN_SYNC,
    TALLY_CUTS_IN_REPAIR,
    TALLY_CUTS_IN_REBUILD,
    TALLY_CUTS_IN_RECOVERY,
    TALLY_WRITES_AT_RISK,
    TALLY_KILLS,
    TALLY_STOPS,
    TALLY_RESUMES,
    TALLY_ENGINES_DROPPED,
    TALLY_COUNT,
};

/* Runs one schedule, and adds to `tallies`. A broken promise ends the process. */
void model_run(uint64_t seed, uint64_t tallies[TALLY_COUNT]);

/* The rest is shared by the model's three files. */

struct model_block {
    /* Of data: what parity may hold for it. An interrupted sync leaves more than one version. */
    uint8_t *versions;
    unsigned version_count;
    bool unprotected; /* or may be */
    bool written_off; /* a sync may have made parity of other bytes in its place */
    bool given_up;    /* a rebuild listed it as lost, and left other bytes in its place */

    bool bad;     /* of parity: it may be wrong */
    bool excused; /* it has been bad in a row with more than m bad blocks, so it may be listed */
    bool marked;  /* the array may remember it as damaged, until a scrub looks again */
    bool feared; /* as `excused`, but counting such memories: it may be listed, and must not be lost
                  */
    bool listed; /* as lost */
};

enum presence {
    PRESENT,
    AWAY, /* unplugged, hung or failing, and will be back */
    GONE, /* its path holds nothing, a blank, an old copy or a half-built one */
};

struct model_member {
    enum presence presence;
    bool is_file;

    bool half_built; /* a rebuild has been at its replacement */
    bool wrecked;    /* zeros or noise are at its path, and no rebuild has written there */
    bool stale;      /* it may be out of service until it is rebuilt */
    struct medium *unplugged, *afflicted;
    const char *unplugged_from;
    struct medium *old_copy, *old_meta;
    struct model_block *blocks;

    /* Of data. */
    uint8_t *truth; /* what the user last wrote, padded with zeros */
    uint64_t size;
    uint64_t sizes[64]; /* those that parity may hold for it */
    unsigned size_count;
    bool edited;   /* since its last whole sync */
    bool doubtful; /* its stamp proves nothing, so the operator must name it */

    /* Of parity. */
    uint64_t data_offset;
    bool may_fail; /* while it is away */
    bool records_rotten;
};

enum mishap {
    MISHAP_NONE,
    MISHAP_CUT,
    MISHAP_KILL,
    MISHAP_STOP,
    MISHAP_CANCEL,
    MISHAP_VANISH,
    MISHAP_HANG,
    MISHAP_BREAK,
    MISHAP_WRITE_ERRORS,
    MISHAP_NO_SPACE,
    MISHAP_ENCLOSURE,
    MISHAP_EDIT,
};

struct model {
    struct bed *bed;
    struct sim *sim;
    uint64_t *tallies;
    unsigned k, m, rows; /* `rows` is the most that a member may grow to */
    size_t block;
    struct model_member members[MODEL_MAX_DATA + MODEL_MAX_PARITY];
    bool torn_sync;                 /* one has been interrupted since the last whole one */
    bool parity_due, parity_mended; /* what to check once a status has said where parity lies */

    /* The job in hand, and what is to befall it after `countdown` more requests. */
    struct job_request request;
    bool rebuild_all; /* it names no member */
    enum mishap mishap;
    uint64_t countdown;
    bool count_reads, disturbed;
    bool held_up; /* the count starts at the first write to anything but a label */
    unsigned writes;
    bool recovering; /* it is the one that a new process resumes, of whatever kind */
    bool calm;       /* nothing is to befall any job */
};

static inline uint8_t *truth_at(const struct model *model, unsigned column, unsigned row)
{
    return model->members[column].truth + row * model->block;
}

/* Where a parity member's labels, log and records are. */
static inline const char *home_path(const struct model *model, unsigned column)
{
    const struct array_spec *spec = &model->bed->spec;

    return column >= spec->k && spec->meta[column - spec->k] ? spec->meta[column - spec->k]
                                                             : spec->path[column];
}

/* Whether what a present data member holds there is unreadable, or not what the user wrote. */
bool oracle_damaged(const struct model *model, unsigned column, unsigned row);
/* Whether parity surely holds what the user last wrote there. */
bool oracle_synced(const struct model *model, unsigned column, unsigned row);
/* Whether a parity member surely has all the records, and the newest label. */
bool oracle_intact(const struct model *model, unsigned column);
/* Whether the checksums would outlive this member. */
bool oracle_can_spare(const struct model *model, unsigned column);
unsigned oracle_absent(const struct model *model);
/* Takes account of the members as they are now. Called before a job, and after a mishap in one. */
void oracle_reckon(struct model *model);
/* A sync may have taken in any part of what the user has written so far. */
void oracle_sync_may_take(struct model *model);
void oracle_see_write(struct model *model, const struct medium *medium,
                      const struct request *request);
/* These judge the replies to `model->request`. A job whose process died has none. */
void oracle_job_died(struct model *model);
void oracle_job_ended(struct model *model, struct reply report);
void oracle_see_status(struct model *model, struct reply status);

bool oracle_labels_valid(const struct model *model, unsigned column);

/* Each does nothing if it would take the array outside all that is promised. */
void mishap_edit(struct model *model, unsigned column);
/* The user writes anew whatever is damaged or lost. */
void mishap_rewrite_damage(struct model *model, unsigned column);
void mishap_resize(struct model *model, unsigned column);
void mishap_rot(struct model *model, unsigned column);
void mishap_rot_metadata(struct model *model, unsigned column);
void mishap_bad_sector(struct model *model, unsigned column);
void mishap_lose(struct model *model, unsigned column);
/* Zeroes, scrambles or empties a data member where it lies, or swaps a blank for it. */
void mishap_wreck(struct model *model, unsigned column);
void mishap_take_copy(struct model *model, unsigned column);
void mishap_put_back_copy(struct model *model, unsigned column);
/* Makes a member vanish, hang or fail, until mishap_end(). */
void mishap_afflict(struct model *model, unsigned column, enum mishap mishap);
/* Every member vanishes at once. */
void mishap_enclosure(struct model *model);
void mishap_end(struct model *model, unsigned column);
/* Puts a blank file or device at a member's path, of a size that fits. */
void mishap_insert_blank(struct model *model, unsigned column);
