/* The inside of lib/membership. No other module includes this. */
#pragma once

#include "format/heartbeat.h"
#include "membership/find.h"
#include "membership/mirror.h"

/* What has gone wrong lately with the disk at one path. */
struct troubles {
    unsigned read_errors;
    int64_t halved_at;
    unsigned rotten_scrubs; /* repairs in a row that found much damage there */
    bool failed_as_spare;   /* a move to it has failed, so none is tried by itself */
    int64_t probation;      /* for how long it was last flagged as slow, at least; or 0 */
    int64_t slow_until, told_slow_at;
};

/* lease.h. The tables are by path. */
struct lease {
    bool held;
    bool unwanted; /* since lease_stop_waiting() */
    uint8_t uuid[UUID_BYTES];
    struct heartbeat beat; /* its `holder` stays the same for as long as the array is configured */
    int64_t until;
    int64_t suspended;          /* loop_suspended(), when it was claimed */
    int64_t quiet_at;           /* by then, all that was sent before it last ran out has landed */
    unsigned needed;            /* how many of those that count must have a heartbeat */
    bool counts[MAX_PATHS];     /* it holds the records */
    int64_t beat_at[MAX_PATHS]; /* when the last one that reached it was begun */
    bool lacks_quorum;          /* it was claimed on half of the members or fewer */
    uint64_t token;             /* of the label that it was claimed by */
    unsigned fibers, started;
    struct waiters changed;
};

struct membership {
    struct view view;
    struct waiters watchers;
    uint8_t known_uuid[UUID_BYTES];

    struct disk *configured[MAX_PATHS]; /* by configured path */
    struct disk *formers[MAX_PATHS];    /* the same, or NULL: see former.h */
    bool unfit[MAX_PATHS];              /* of `formers`: it was examined, and given up */
    struct disk *disks[MAX_PATHS];      /* whichever of those two is in use */
    struct disk *metas[MAX_PATHS];      /* the same, from `first_metadev` on */
    struct mirror *mirrors;             /* m of them, beside `metas`, with which they trade disks */
    int open_error[MAX_PATHS];          /* of `disks` */
    struct troubles troubles[MAX_PATHS];
    uint64_t used_at[MAX_COLUMNS]; /* the path_sum() of where it is known to have been used, or 0 */
    struct waivers waivers;
    struct lease lease;

    /* The protocol of quorum.c. */
    struct lock label_lock;
    unsigned tokens_owed;       /* to be written before the next write is acknowledged */
    bool generation_owed;       /* those tokens also start new generations */
    bool labels_agree;          /* no current metadata device is a token behind */
    unsigned agreed_metadevs;   /* how many held the records when no token was last owed */
    uint64_t failures;          /* how often tokens have come to be owed */
    uint64_t written_tokens[2]; /* of the last label that this process wrote */
    uint64_t txn;               /* the highest number that has been seen or given out */
};

/* What others may only read, for changing it. */
static inline struct view *own_view(const struct array *array)
{
    assert(loop_is_exclusive(array->loop));
    return &array->membership->view;
}

static inline struct label *own_label(const struct array *array)
{
    assert(loop_is_exclusive(array->loop));
    return (struct label *)array->label;
}

static inline struct entry *own_entry(const struct array *array, const struct member *member)
{
    assert(loop_is_exclusive(array->loop));
    return (struct entry *)entry_of(array, member);
}

static inline struct member *own_member(const struct array *array, const struct member *member)
{
    assert(loop_is_exclusive(array->loop));
    return (struct member *)&array->members[member->index];
}

/* Raises the epoch. */
void view_announce(struct array *array);

/* Gives the member a configured path, with its name and disks. */
void member_attach(const struct array *array, struct member *member, unsigned path);
/* Gives the member its former disk, or its configured one. */
void member_change_disk(struct array *array, struct member *member, struct disk *disk);
/* How the label names a disk as a half copy. */
/* Never 0. */
uint64_t path_sum(const char *path);
/* Notes when a volume last wrote to a data member that it is about to go on without. */
void member_note_leaving(struct array *array, const struct member *member);

/* Writes the label in memory to both copies on every active metadata device. Waits. */
void labels_write_all(struct array *array, struct faults *faults);

/* The lease. Where the labels of that path are. */
static inline struct disk *metadev_at(const struct array *array, unsigned path)
{
    return array->membership->metas[path - array->first_metadev] ?: array->membership->disks[path];
}

bool label_has_remote_metadev(const struct label *label);
/* Whether other hosts may reach the array of this label. */
bool lease_is_needed(const struct array *array, const struct label *label);
/* Tries to take the array, on the metadata devices that have been found and locked. Waits. If
 * another host has it, the array is locked out. */
void lease_claim(struct array *array, const struct finding *finding);
/* Before the members change: stops the heartbeats but leaves them, so that another host must still
 * wait, and the next claim need not. Waits. */
void lease_pause(struct array *array);
/* False if none of them can be written to, so that there is nothing to guard. */
bool lease_can_be_claimed(const struct array *array, const struct finding *finding);
/* Whether it is held, and was claimed on enough of them. */
bool lease_covers(const struct array *array, const struct finding *finding);
/* A claim has been won by heartbeats that were begun at that time. */
void lease_begin(struct array *array, int64_t began);
/* Stops the heartbeats, and all other writes, until the next claim. Waits. */
void lease_drop(struct array *array);
/* The labels have settled on which members count. */
void lease_follow_members(struct array *array);
/* Suspends the array if its lease has run out. */
void lease_check(struct array *array);

/* Second meta files: mirror.h. */
struct mirror *own_mirror(const struct array *array, const struct member *member);
void mirror_set(struct array *array, struct mirror *mirror, enum mirror_state state,
                const char *format, ...) __attribute__((format(printf, 4, 5)));
/* From now on the mirror gets the metadata device's writes; those of labels only `with_labels`. */
void mirror_link(const struct member *member, struct mirror *mirror, bool with_labels);

void mirrors_unlink(struct array *array);

/* Gives up the mirrors that have failed a request. True if there was one: the labels must leave it
 * behind before anything else is written. */
bool mirrors_drop_failed(struct array *array);

/* Before the first write: notes an only metadata device that may be the outdated one of two. */
void mirrors_note_unproven(struct array *array);

/* The other file is gone for good, so such a metadata device is suspect until a whole scrub has
 * ended. */
void mirror_give_up_proof(struct array *array, const struct member *member);

/* Brings the label in memory up to date, before it is written. */
void mirrors_note(struct array *array);

/* Of a candidate that has just been read: makes the better of its two files the metadata device. */
void mirror_choose_metadev(struct array *array, struct candidate *candidate);

/* Lets each metadata device that cannot be written to give way to its mirror. True if the labels
 * must be found again. */
bool mirrors_replace_unwritable(struct array *array, const struct finding *finding);

/* Once the metadata devices are admitted: links the mirrors that are in step. */
void mirrors_admit(struct array *array);

/* Halts the array if its only metadata device may be the outdated one of two. */
void mirrors_refuse_doubtful(struct array *array);
