/*
 * The model test of served arrays. Clients (live_clients.c) read and write, and check each answer
 * against a shadow. Faults (live_faults.c, live_liars.c) play the hardware, and know what is still
 * promised. The operator (live_operator.c) runs the process and its jobs, in the order of a
 * schedule (live_schedule.c), on an array of a random shape (live_shape.c).
 */
#pragma once

#include "runtime/util.h"
#include "tests/rig/live_bed.h"
#include "tests/rig/live_shadow.h"

#define LIVE_MAX_DATA 5
#define LIVE_MAX_PARITY 3
#define LIVE_MAX_SPARES 2
#define LIVE_MAX_PATHS (LIVE_MAX_DATA + LIVE_MAX_PARITY + LIVE_MAX_SPARES)
/* The last of the shadow's clients is the operator. */
#define LIVE_MAX_CLIENTS (SHADOW_CLIENTS - 1)

/* How often each thing has happened, so that a schedule cannot go slack unnoticed. */
enum live_tally {
    LIVE_STRIPED,
    LIVE_INPLACE,
    LIVE_READS,
    LIVE_DEGRADED_READS,
    LIVE_WRITES,
    LIVE_DEGRADED_WRITES,
    LIVE_WRITES_BESIDE_JOBS,
    LIVE_UNSYNCED_WRITES,
    LIVE_TRIMS,
    LIVE_HOLES,
    LIVE_EXCUSED_ERRORS,
    LIVE_SETTLED_BLOCKS,
    LIVE_LOG_WRAPS,
    LIVE_CUTS,
    LIVE_CUTS_IN_WRITES,
    LIVE_CUTS_DEGRADED,
    LIVE_CUTS_IN_RECOVERY,
    LIVE_CUTS_IN_REBUILD,
    LIVE_CUTS_IN_SCRUB,
    LIVE_CUTS_IN_SYNC,
    LIVE_WRITES_AT_RISK,
    LIVE_REPLAYS,
    LIVE_DEGRADED_REPLAYS,
    LIVE_KILLS,
    LIVE_STOPS,
    LIVE_PLAIN_MEMBERS,
    LIVE_LOSSES,
    LIVE_VANISHINGS,
    LIVE_HANGS,
    LIVE_IO_ERRORS,
    LIVE_EXCESSES,
    LIVE_CONFIRMATIONS,
    LIVE_TAKEN_OUT,
    LIVE_CATCH_UPS,
    LIVE_REBUILDS,
    LIVE_TAKEOVERS,
    LIVE_ADDED_SPARES,
    LIVE_ROT,
    LIVE_RECORD_ROT,
    LIVE_CLEAN_SCRUBS,
    LIVE_JOURNAL_ROT,
    LIVE_LABEL_ROT,
    LIVE_OLD_COPIES,
    LIVE_DROPPERS,
    LIVE_FLAKY,
    LIVE_FLAPS,
    LIVE_EMPTIED,
    LIVE_LYING_STARTS,
    LIVE_ROWS_RESTORED,
    LIVE_ROWS_SKIPPED,
    LIVE_ABANDONED,
    LIVE_UNSYNCED_BAD_SECTORS,
    LIVE_LONG_SPANS,
    LIVE_EVICTIONS,
    LIVE_CACHE_WAITS,
    LIVE_SHARE_WAITS,
    LIVE_GRANULES,
    LIVE_SEVERAL_GRANULES,
    LIVE_GRANULE_WAITS,
    LIVE_PAGES_MADE_PRESENT,
    LIVE_SINGLE_COPIES,
    LIVE_BYPASSES,
    LIVE_HALVES_JOINED,
    LIVE_SHARD_COMMITS,
    LIVE_SHARD_LOADS,
    LIVE_SHARD_STORES,
    LIVE_SHARD_EXITS,
    LIVE_CUTS_WITH_SHARDS,
    LIVE_REMOTE,
    LIVE_OVERFLOWS,
    LIVE_MOVES,
    LIVE_MOVED_DISKS,
    LIVE_MOVED_DATA,
    LIVE_MOVED_PARITY,
    LIVE_CUTS_IN_REPLACE,
    LIVE_WIDER_DATA,
    LIVE_WIDER_PARITY,
    LIVE_LARGER_DISKS,
    LIVE_ADDED_DATA,
    LIVE_ADDED_PARITY,
    LIVE_RETIRED_DATA,
    LIVE_RETIRED_PARITY,
    LIVE_OFFLINE_RESHAPES,
    LIVE_RESHAPE_CUTS,
    LIVE_CUTS_IN_CLEARING,
    LIVE_CUTS_IN_RESTRIPING,
    LIVE_CUTS_IN_JOINING,
    LIVE_CUTS_IN_LEAVING,
    LIVE_RESHAPE_FAULTS,
    LIVE_LOSSES_HALF_WAY,
    LIVE_AREAS_CLEARED,
    LIVE_STEPS_PARKED,
    LIVE_STEPS_DIRECT,
    LIVE_UNITS_REWRITTEN,
    LIVE_RESHAPES_WITH_SPARES,
    LIVE_RESHAPES_AFTER_TAKEOVER, /* this and the rest are rare */
    LIVE_TAKEOVERS_HALF_WAY,
    LIVE_FINISHED_ON_SPARES,
    LIVE_MOVES_HALF_WAY,
    LIVE_SPARES_OUTGROWN,
    LIVE_TAKEOVERS_AFTER_RESHAPE,
    LIVE_TALLIES,
};

/* Runs one schedule, and adds to `tallies`. A broken promise ends the process. */
void live_model_run(uint64_t seed, uint64_t tallies[LIVE_TALLIES]);

/* The rest is shared by the model's files. */

/* Members, by their place in the spec's paths. */
typedef unsigned member_set;

#define MEMBER(index) ((member_set)1 << (index))
#define FOR_EACH_IN(set, index)                                                                    \
    for (unsigned(index) = 0; (index) < LIVE_MAX_PATHS; (index)++)                                 \
        if (MEMBER(index) & (set))

enum live_affliction {
    LIVE_VANISH,
    LIVE_HANG,
    LIVE_BREAK,
    LIVE_WRITE_ERRORS,
    LIVE_FLAKE,
    LIVE_DROP_WRITES,
    LIVE_AFFLICTIONS,
};

struct live_member {
    bool is_file;
    uint64_t size; /* of a blank that fits */
    uint64_t data_offset;
    uint64_t last_log_write;
    unsigned returns; /* in this process */
    struct medium *copy,
        *copy_of; /* an earlier state of its metadata device, and which medium that was */

    /* While it is away. */
    enum live_affliction affliction;
    struct medium *afflicted;
    const char *afflicted_path;
};

struct live_row {
    member_set rotten;
    bool unprotected;   /* or may be */
    member_set forfeit; /* data members that were lost while it was */
};

struct live_volume {
    struct shadow *shadow;
    uint64_t size;
};

struct live_client {
    struct live_model *model;
    unsigned index;
    struct export *exports[LIVE_MAX_DATA];
};

struct live_model {
    struct bed *bed;
    struct sim *sim;
    uint64_t *tallies;

    bool striped;
    bool runs_long; /* its processes may use up transaction numbers as if they ran for years */
    bool remote;    /* those members that are not files are on other hosts, or most of them */
    unsigned k, m, paths, volume_count;
    size_t block;
    uint64_t row_count;
    struct live_row *rows;
    struct live_volume volumes[LIVE_MAX_DATA];
    struct live_member members[LIVE_MAX_PATHS];

    member_set holders;  /* had the columns when the array was last seen whole */
    member_set suspects; /* holders whose columns may have lacked something since */
    member_set away;     /* afflicted, and will be back */
    member_set gone;     /* nothing is at its path */
    member_set spent;    /* gone, or replaced and perhaps not yet rebuilt */
    member_set manual;   /* need not come back into service without a rebuild */
    member_set liars;    /* suspects that may be wrong anywhere, and yet in service */
    member_set nameless; /* may have no valid label */
    member_set flaked;   /* have failed requests at random since it was last seen whole */
    member_set moving;   /* the next process may resume their move to a spare */
    member_set confirmed, rotten_records;
    member_set in_service, changed; /* by the last status */
    bool complete;                  /* and that was all of them, liars included */
    bool undecided;                 /* and the exports were off, with undecided blocks on a liar */
    uint64_t changes;               /* to any of the above by a fault */
    uint64_t lapses;                /* changes that left no promise of service */

    struct live_client clients[LIVE_MAX_CLIENTS], operator_client;
    unsigned clients_alive, clients_busy, writes_in_flight;
    unsigned budget;   /* calls that the clients are yet to make */
    unsigned bursts;   /* how many more times the array's own writes are to wake them */
    uint64_t hot_spot; /* the offset that most calls are near */
    bool closing;
    struct waiters client_waiters, operator_waiters;

    /* Requests until a member is afflicted, and until the process dies; 0 for never. */
    uint64_t until_fault, until_death;
    uint64_t until_copy; /* likewise, until copies are taken of some metadata devices */
    struct reach reach;
    bool crashed; /* the last process did */
    bool count_reads, calm, starting, replayed;
    bool may_sync;
    struct reshape *reshape; /* while one is under way */
    unsigned reshapes, retirements;
    bool loss_rewritten; /* by a client, since a status was last asked for with no job running */
};

static inline bool live_died(const struct live_model *model)
{
    return model->bed->disks->stopped;
}

static inline unsigned live_count(member_set set)
{
    return (unsigned)__builtin_popcount(set);
}

/* The members that have no label: the data of an inplace array. */
static inline member_set live_plain(const struct live_model *model)
{
    return model->striped ? 0 : MEMBER(model->k) - 1;
}

/* Where a member's labels, log and records are, if it has any. */
static inline const char *live_metadev(const struct live_model *model, unsigned index)
{
    const struct array_spec *spec = &model->bed->spec;

    return index >= spec->k && spec->meta[index - spec->k] ? spec->meta[index - spec->k]
                                                           : spec->path[index];
}

/* live_shape.c */

/* Chooses a shape, and makes the members. */
/* With GPURAID_TEST_RESHAPES, every schedule changes its array's shape early and often. */
bool live_favours_reshapes(void);
void live_make_members(struct live_model *model);
/* Chooses the sizes of a process's caches, slots and so on, and boots it. */
void live_boot_tuned(struct live_model *model);
/* Learns the rest from the first status. */
void live_learn_shape(struct live_model *model, struct reply status);
void live_free_shape(struct live_model *model);

/* live_reshape.c. The first needs a whole, synced array. The others stand in for the model's own
 * faults and looks meanwhile. */
void live_reshape(struct live_model *model);
void live_reshape_fault(struct live_model *model);
void live_reshape_cut(struct live_model *model);
void live_reshape_look(struct live_model *model);

/* live_clients.c */

void live_start_clients(struct live_model *model);
/* Each finishes its call, and closes its exports. Does not wait. */
void live_dismiss_clients(struct live_model *model);
void live_wait_for_dismissal(struct live_model *model);
void live_add_calls(struct live_model *model, unsigned calls);
void live_wait_for_calls(struct live_model *model);
/* The operator reads all blocks, or those that may hold more than one thing. */
void live_read_all(struct live_model *model);
void live_read_doubtful(struct live_model *model);
void live_rewrite_forfeits(struct live_model *model);
/* After a clean stop: each data member in service holds its export. */
void live_read_plain_members(struct live_model *model);

/* live_faults.c */

/* Whether every row would be restorable with these out too. */
bool live_within(const struct live_model *model, member_set more);
/* Whether it must serve without the operator's word on the labelled members that are out. */
bool live_quorate(const struct live_model *model);
bool live_must_serve(const struct live_model *model);
bool live_has_rot(const struct live_model *model);
bool live_has_forfeits(const struct live_model *model);
/* A random member of a set, which must not be empty. */
unsigned live_pick(struct live_model *model, member_set set);
void live_suspect(struct live_model *model, unsigned index);
/* What it holds of unprotected rows is about to be overwritten, or lost. */
void live_forfeit(struct live_model *model, unsigned index);

/* These do nothing if it would put data beyond the promises. `beyond` allows more than m away. */
void live_afflict(struct live_model *model, unsigned index, enum live_affliction how, bool beyond);
void live_lose(struct live_model *model, unsigned index);
void live_rot(struct live_model *model, unsigned index);
void live_spoil_unsynced(struct live_model *model, unsigned index);
void live_rot_records(struct live_model *model, unsigned index);
/* More than m vanish at once. */
void live_lose_enclosure(struct live_model *model);

void live_bring_back(struct live_model *model, unsigned index);
void live_insert_blank(struct live_model *model, unsigned index);
/* The end of a process ends all hangs. */
void live_hang_again(struct live_model *model);

/* live_liars.c. The faults do nothing if it would put data beyond the promises. */

void live_note_liar(struct live_model *model, unsigned index);
void live_rot_journal(struct live_model *model, unsigned index);
void live_rot_labels(struct live_model *model, unsigned index);
void live_empty(struct live_model *model, unsigned index);
/* Of the files that were truncated. */
void live_restore_sizes(struct live_model *model);
void live_take_copy(struct live_model *model, unsigned index);
void live_put_back_copy(struct live_model *model, unsigned index);

/* live_operator.c. Each waits, and returns early if the process dies. */

void live_start_process(struct live_model *model);
/* Cleanly, unless it has died. */
void live_end_process(struct live_model *model);
/* True if every column is in service and complete. */
bool live_look(struct live_model *model);
/* By the status. Such a member counts as a loss until a scrub has cleared it. */
bool live_any_is_damaged(struct live_model *model);
void live_sync(struct live_model *model);
void live_scrub(struct live_model *model, bool repair);
/* Takes them out, or confirms that they are. */
void live_fail(struct live_model *model, member_set members);
void live_add_spares(struct live_model *model);
/* Moves a sound member to a spare, if there is one. */
void live_move(struct live_model *model);
/* Moves a member to the disk that its key names. */
void live_replace(struct live_model *model, unsigned index, bool wipe);
/* Brings back or replaces every member. False if a fault gets in the way of its becoming whole. */
bool live_make_whole(struct live_model *model);

/* live_replacement.c */

/* Gives a key a new disk, and moves the member there. It restarts a process that dies. */
void live_move_to_new_disk(struct live_model *model);
