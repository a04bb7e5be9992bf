/*
 * The model test, and the state that its parts share. A schedule plays the operator, the process
 * runs the jobs, and mishaps play the user and the hardware. The oracle keeps a plain copy of the
 * data, from which the judge knows what the array has promised.
 */
#pragma once

#include "tests/rig/bed.h"

#define MODEL_MAX_DATA 5
#define MODEL_MAX_PARITY 3
#define LARGEST_BLOCK 8192

/* How often each thing has happened, so that a schedule cannot go slack unnoticed. */
enum tally {
    TALLY_EDITS,
    TALLY_RESIZES,
    TALLY_SYNCS,
    TALLY_REFUSED_SYNCS,
    TALLY_ROT,
    TALLY_METADATA_ROT,
    TALLY_BAD_SECTORS,
    TALLY_REPAIRED_BLOCKS,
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
    TALLY_SAVED_EXTENTS,
    TALLY_REFUSED_SAVES,
    TALLY_SCRIBBLES,
    TALLY_MAPPED_WRITES,
    TALLY_DROPPED_REPAIRS,
    TALLY_COPIES_SERVED,
    TALLY_COPIES_STOOD_IN,
    TALLY_COPIES_PAST_TORN_SYNC,
    TALLY_SHORT_OF_COPIES,
    TALLY_MOVED_DATA,
    TALLY_MOVED_PARITY,
    TALLY_RESTORED_IN_MOVE,
    TALLY_CUTS_IN_REPLACE,
    TALLY_MOVES_REPEATED,
    TALLY_LOSSES_IN_MOVE,
    TALLY_COUNT,
};

/* Runs one schedule, and adds to `tallies`. A broken promise ends the process. */
void model_run(uint64_t seed, uint64_t tallies[TALLY_COUNT]);

struct model_block {
    /* Of data: what parity may hold for it. An interrupted sync leaves more than one version. */
    uint8_t *versions;
    unsigned version_count;
    bool unprotected; /* or may be */
    bool written_off; /* a sync may have made parity of other bytes in its place */
    bool given_up;    /* a rebuild listed it as lost, and left other bytes in its place */
    unsigned
        copied; /* a bit for each parity member whose metadata device must have its only version */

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

    bool half_built;     /* a rebuild has been at its replacement */
    bool barely_rebuilt; /* only some labels may say that its rebuild has finished */
    bool wrecked;        /* zeros or noise are at its path, and no rebuild has written there */
    bool scribbled;      /* the user has written to its half-built replacement */
    bool stale;          /* it may be out of service until it is rebuilt */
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
    struct keeper *keeper;
    struct reach reach;
    unsigned k, m, rows; /* `rows` is the most that a member may grow to */
    size_t block;
    struct model_member members[MODEL_MAX_DATA + MODEL_MAX_PARITY];
    bool torn_sync;                   /* one has been interrupted since the last whole one */
    bool parity_due, parity_repaired; /* what to check once a status has said where parity lies */

    /* The job in hand, and what is to befall it after `countdown` more requests. */
    struct job_request request;
    bool rebuild_all; /* it names no member */
    enum mishap mishap;
    uint64_t countdown;
    bool count_reads, disturbed;
    bool held_up; /* the count starts at the first write to anything but a label */
    unsigned writes;
    bool recovering;   /* it is the one that a new process resumes, of whatever kind */
    bool bad_new_disk; /* the one that a member is to move to fails or drops writes */
    bool calm;         /* nothing is to befall any job */
};

static inline uint8_t *truth_at(const struct model *model, unsigned column, unsigned row)
{
    return model->members[column].truth + row * model->block;
}

/* Where a parity member's labels, log and records are. */
static inline const char *metadev_path(const struct model *model, unsigned column)
{
    const struct array_spec *spec = &model->bed->spec;

    return column >= spec->k && spec->meta[column - spec->k] ? spec->meta[column - spec->k]
                                                             : spec->path[column];
}

static inline const char *name_of(const struct model *model, unsigned column)
{
    return bed_name(model->bed, column);
}

static inline struct model_block *block_at(const struct model *model, unsigned column, unsigned row)
{
    return &model->members[column].blocks[row];
}

static inline unsigned columns(const struct model *model)
{
    return model->k + model->m;
}

static inline unsigned any_column(struct model *model)
{
    return sim_below(model->sim, columns(model));
}

static inline unsigned any_data(struct model *model)
{
    return sim_below(model->sim, model->k);
}
