/*
 * An array, as every module sees it: its shape, its label and members, and the parts that work on
 * it. The label, the members and the view are read-only here. Only lib/membership changes them, by
 * the calls in transitions.h and label_notes.h, and never between two waits of another fiber. So
 * what a fiber has read of them holds until it next waits. Loop thread only.
 */
#pragma once

#include "layout/widening.h"
#include "membership/env.h"
#include "membership/spec.h"

enum member_state {
    MEMBER_OK,
    MEMBER_MISSING,
    MEMBER_FOREIGN,
    MEMBER_STALE,
    MEMBER_FAILED,
    MEMBER_REBUILDING,
    MEMBER_SPARE,
};

/* One configured path, and what is known of the disk there. access.h says what may be done to
 * it. */
struct member {
    unsigned index;       /* its entry in the label; past the last, it is on standby */
    unsigned path;        /* its key in the configuration */
    struct disk *disk;    /* its blocks */
    struct disk *metadev; /* its labels, records and log: `disk`, a meta file, or NULL */
    enum member_state state;
    char name[20], detail[320];

    bool readable;    /* `disk` is open, and has answered so far */
    bool active;      /* `metadev` takes every write of labels, records and the log */
    bool serving;     /* the array is online, and `disk` takes every write of blocks */
    bool slow;        /* and it answers so slowly that clients' reads go round it: see slowness.h */
    bool began_whole; /* of bare data: it had missed no write when the volume last started */
    uint64_t left_at; /* the last transaction before it stopped serving; 0 if it has not */
    bool left_whole;  /* and it was not being rebuilt then */

    /* What `disk` holds. */
    bool identified;       /* it is this member, or our own half-built copy of it */
    bool blank;            /* known only if it is not identified */
    bool has_content;      /* a block that was read to identify it is not zeros */
    bool rewritten;        /* no sample matches, but it is the same file or device */
    bool lacks_filesystem; /* its file is absent, and so is the filesystem that held it */
    bool encloses;         /* a member may lie inside it, so that overwriting it is never advised */
    int holds;             /* the other column whose disk is at this path, or -1 */
    uint64_t rebuilt_rows;
    uint64_t extent;    /* of bare data: the bytes that are read; the rest counts as zeros */
    struct stamp stamp; /* of a disk without labels, before anything was read */

    /* What `metadev` holds. */
    bool labelled; /* this member's label */
    bool current;  /* and that is of the newest generation */
    unsigned older_label, bad_labels;
    uint64_t label_sum; /* of what was last written to both copies, or 0 */
    bool lost_label;    /* one copy was wrong at the last check */
    bool emptied;       /* it lost its contents in service, and has yet to get a label again */
    bool erased_label;  /* a copy was not just torn when it was read, but gone */
    bool displaced;     /* it was a member until another disk took its place */
    bool was_failing;   /* and that was because it was failing */
    bool spare;         /* the label of a spare of this array */
    bool sampled;       /* of a spare: only samples have shown it to be blank */
    unsigned fills;     /* of a spare: 1 + the member that was moving when it got its label */
    uint64_t has_txns;  /* if it is stale: the last one that its own label vouches for, or 0 */
};

#define LINEAGE_LENGTH 8

/* The volume's `mount_id`, and before it those since which only its clients have changed it. */
struct lineage {
    uint64_t ids[LINEAGE_LENGTH]; /* newest first */
    unsigned count;
    bool edited; /* an edit has been kept under the newest */
};

/* The state of the array as a whole. */
struct view {
    uint64_t epoch; /* rises with each change that the operator should hear of */
    bool online;    /* a volume runs, and nobody else may write to the members */
    bool writing;   /* the absent members have been left behind, so writes may follow */
    int read_only;  /* if not 0, the -errno for which no label or record can be written */

    bool suspended;    /* nothing is written until the next assembly */
    bool locked_out;   /* and that is only because another process holds the array */
    bool lacks_quorum; /* or only because it has no quorum */
    struct error fault;

    struct lineage lineage;
    unsigned interlopers; /* the times that someone else has had it between this process's runs */

    char awaited_host[64]; /* whose lease an assembly is waiting out, or empty */

    bool known;          /* this process has seen a label of it */
    bool dropped;        /* a member has gone since the job or the assembly began */
    bool label_dirty;    /* a zone or a member's flag has yet to reach the disks */
    uint64_t suspicions; /* how often a member has been found wrong behind a scrub */
    uint64_t failings;   /* how often a member has been found to be failing */
};

struct array_counters;
struct membership;
struct records;
struct log;
struct saved;
struct stripes;
struct policy;

struct array {
    struct array_env *env;
    struct loop *loop;
    struct array_spec spec, listed; /* see listed.h */

    /* Its geometry, which an assembly takes from the label. */
    const struct layout_ops *layout;
    unsigned k, m, columns;
    unsigned first_metadev; /* the members before this one are bare data */
    unsigned paths;         /* the columns, and the spares */
    uint8_t *zeros;         /* one block */
    uint64_t zero_sum;

    const struct label *label; /* the newest, or NULL if there is none */
    const struct member *members;
    const struct view *view;

    /* Each part belongs to the module of that name. No module below that one may touch it. */
    struct array_counters *counters;
    struct membership *membership;
    struct records *records;
    struct log *log;
    struct saved *saved;
    struct stripes *stripes;
    struct policy *policy;
};

static inline const struct entry *entry_of(const struct array *array, const struct member *member)
{
    return &array->label->entries[member->index];
}

/* How many members it can do without. */
static inline unsigned array_tolerance(const struct array *array)
{
    return array->label ? label_tolerance(array->label) : array->m;
}

/* Whether it is a bare data member: one of the user's own disks, with no label. */
static inline bool is_bare_data(const struct array *array, const struct member *member)
{
    return member->index < array->first_metadev;
}

static inline const struct member *member_at(const struct array *array, uint64_t row,
                                             unsigned column)
{
    return &array->members[array->layout->member(array->label, row, column)];
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `each` is the name of a new variable. */
#define FOR_COLUMNS(array, each, from, to)                                                         \
    for (const struct member *each = (array)->members + (from); each < (array)->members + (to);    \
         each++)
/* NOLINTEND(bugprone-macro-parentheses) */
#define FOR_EACH_MEMBER(array, each) FOR_COLUMNS (array, each, 0, (array)->columns)
#define FOR_EACH_BARE_DATA(array, each) FOR_COLUMNS (array, each, 0, (array)->first_metadev)
#define FOR_EACH_METADEV(array, each)                                                              \
    FOR_COLUMNS (array, each, (array)->first_metadev, (array)->columns)
#define FOR_EACH_STANDBY(array, each) FOR_COLUMNS (array, each, (array)->columns, (array)->paths)
#define FOR_EACH_PATH(array, each) FOR_COLUMNS (array, each, 0, (array)->paths)
/* Of an inplace array. */
#define FOR_EACH_PARITY(array, each) FOR_COLUMNS (array, each, (array)->k, (array)->columns)

/* With no parts but the first two. Copies `spec`, and touches no member. */
struct array *array_new(struct array_env *env, const struct array_spec *spec);
/* Closes the members, and waits for that. */
void array_free(struct array *array);
/* Takes on other members, and closes the old ones. Waits. */
void array_replace_spec(struct array *array, const struct array_spec *spec);
/* The same with those of the listed members that the label has, or with no label, all. */
void array_fit(struct array *array, const struct label *label);
/* Gives each member its configured disks, and forgets the label and all that was found. */
void array_reset(struct array *array);
/* The array has been destroyed, or is about to be replaced, so its UUID gives no claim any more. */
void array_forget(struct array *array);
/* Clears `dropped`. */
void array_note_job_start(struct array *array);

/* Those who are woken when the epoch rises. */
struct waiters *array_watchers(struct array *array);

/* Both keep the first cause, and return -1. */
int array_halt(struct array *array, enum outcome outcome, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
int array_halt_with(struct array *array, struct advice advice, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* In these three, `member` may be NULL. */
struct advice advise(const struct array *array, enum advice_kind kind, const struct member *member);
void array_event_with(struct array *array, enum event event, const struct member *member,
                      struct advice advice, const char *format, ...)
    __attribute__((format(printf, 5, 6)));
#define array_event(array, event, member, ...)                                                     \
    array_event_with(array, event, member, NO_ADVICE, __VA_ARGS__)

/* The place in `spec.path` of a name such as "data3", "Parity1", "disk2" or "spare1"; or -1. */
int array_path_of(const struct array *array, const char *member);

/* Higher than that of any transaction before, also across a crash. */
uint64_t next_txn(struct array *array);
/* Call it with each transaction number that is read from a member, so that the next one is
 * higher. */
void txn_seen(struct array *array, uint64_t txn);
