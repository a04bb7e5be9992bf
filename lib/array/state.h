/*
 * An array's state, shared by lib/array, lib/volume and lib/job. Loop thread only. Whoever holds
 * the array's `lock`, a job or a refresh, may change it; everyone else reads the snapshot.
 */
#pragma once

#include "array/array.h"
#include "array/memo.h"
#include "array/saved.h"
#include "array/timetable.h"
#include "base/quote.h"
#include "base/ranges.h"
#include "format/geometry.h"
#include "format/log_entry.h"
#include "format/record.h"

enum member_state {
    MEMBER_OK,
    MEMBER_MISSING,
    MEMBER_FOREIGN,
    MEMBER_STALE,
    MEMBER_FAILED,
    MEMBER_REBUILDING,
    MEMBER_SPARE,
};

/* In the stamp of a file that had a writer. No file has these, so it is never found unmoved. */
#define DOUBTED_CTIME 0
#define LOOP_CTIME 1 /* the writer was a loop device, whose every write moves the mtime */

/* What it means when a data block differs from its checksum. */
enum trust {
    TRUST_UNKNOWN, /* damage or an edit */
    TRUST_CLEAN,   /* damage: nothing has written to the file */
    TRUST_CHANGED, /* an edit */
};

/* Whether a data block device is to carry the read-only flag. */
enum protection {
    PROTECTION_AS_BEFORE, /* as the state folder remembers */
    PROTECTION_ON,
    PROTECTION_OFF,
};

/* What one assembly has found out about a member. */
struct member {
    unsigned column;   /* its entry in the label; past the last, it is on standby */
    unsigned path;     /* its key in the configuration */
    struct disk *disk; /* its blocks */
    struct disk *home; /* its labels, records and log: `disk`, a meta file, or NULL for data */
    enum member_state state;
    char name[20], detail[320];

    bool readable;         /* its blocks may be tried: checksums decide whether they are used */
    bool identified;       /* `disk` is this member, or our own half-built copy of it */
    bool blank;            /* known only if it is not identified */
    bool has_content;      /* a block that was read to identify it is not zeros */
    bool rewritten;        /* no sample matches, but it is the same file or device */
    bool lacks_filesystem; /* its file is absent, and so is the filesystem that held it */
    bool encloses;         /* a member may lie inside it, so that overwriting it is never advised */
    int holds;             /* the other column whose disk is at this path, or -1 */
    uint64_t rebuilt_rows;

    bool labelled; /* `home` carries this member's label */
    bool current;  /* and that is of the newest generation */
    bool active;   /* `home` takes every write of labels and records */
    unsigned older_label, bad_labels;
    uint64_t label_sum; /* of what was last written to both copies, or 0 */
    bool lost_label;    /* one copy was wrong at the last check */
    bool emptied;       /* `home` lost its contents in service, and has yet to get a label again */
    bool erased_label;  /* a copy was not just torn when it was read, but gone */
    bool sampled;       /* of a spare: only samples have shown it to be blank */
    bool retired;       /* `home` was a member until another disk took its place */
    bool was_failing;   /* and that is why */
    bool spare;         /* `home` is labelled as a spare of this array */
    bool serving;       /* the volume writes its blocks to it */
    uint64_t has_batches; /* if it is stale: what its own label says that it has, or 0 */

    uint64_t extent;    /* of data: the bytes that are read; the rest counts as zeros */
    struct stamp stamp; /* of data, before anything was read */
    enum trust trust;
    bool has_writer;       /* of data: a job has found the file open for writing elsewhere */
    int64_t doubted_ctime; /* what its stamp gets for that */
    char mounted_at[256];  /* of data: a read-write mount that rests on it, or empty */
    bool seen_mounted;     /* of data: the state folder has noted one since the last comparison */
    unsigned samples, samples_differing; /* of data: blocks that held something, if any were read */
    bool ends_differ;                    /* of a data block device */

    /* The saved set with the part of an undecided edit that a replay had to overwrite, or empty. */
    char split_edit[SAVED_ID_BYTES];

    enum protection protection;
    bool seen_protected;  /* the state folder says so of the device at its path */
    bool write_protected; /* it has the flag, or gets it as soon as we stop writing */
    int protection_error; /* -errno, if it should have the flag and has not */
};

enum twin_state {
    TWIN_BEHIND, /* ours, but it lacks writes */
    TWIN_IN_STEP,
    TWIN_ABSENT,
    TWIN_BLANK,
    TWIN_FOREIGN,
    TWIN_UNUSABLE,
};

/* Of two meta files, the one that is not the home. See array/twin.h. */
struct twin {
    struct disk *disk; /* or NULL */
    enum twin_state state;
    char detail[160]; /* what is wrong with it, or empty */
    bool labelled;    /* it has this member's label */
    bool ran_alone;   /* which says that it was used without the other file */
    bool unsettled;   /* it is in step, but a crash may have kept the last writes from it */
    bool lacks_filesystem;
    bool seen_newer; /* the state folder has seen a later generation than the home has */
    bool told;       /* an event has said that it is amiss */
};

/* What the records say is wrong. */
struct tally {
    uint64_t damaged[MAX_COLUMNS], unknown[MAX_COLUMNS];
    bool unreadable[MAX_COLUMNS]; /* some damaged block was never read */
    uint64_t filled_damaged[MAX_COLUMNS], filled_unknown[MAX_COLUMNS]; /* read, and not zeros */
    uint64_t unsynced_rows;
    bool rewritten;     /* some void block holds new bytes that only a direct sync takes in */
    unsigned worst_row; /* the most blocks that any row lacks */
    struct ranges lost[MAX_DATA];      /* by export */
    struct ranges undecided[MAX_DATA]; /* likewise: the unknown data blocks */
};

enum standing {
    STANDING_FINE,
    STANDING_SPARE,
    STANDING_JOINING, /* being rebuilt, or about to be */
    STANDING_OUT,
};

/* How much of a data member parity does not protect, from the least to the most. */
enum exposure {
    EXPOSURE_NONE,
    EXPOSURE_EDITED,
    EXPOSURE_RELEASED,
    EXPOSURE_MOUNTED,
    EXPOSURE_UNCOVERED,
    EXPOSURE_NO_ROOM,
};

/* What others have written to a data block device, by the kernel's count. */
struct foreign_writes {
    struct traffic traffic; /* less our own writes; all zeros if there is nothing to compare */
    bool seen;              /* since a job last compared all of the member */
};

/* What events have been raised for. */
struct reported {
    enum standing standing[MAX_PATHS]; /* by path */
    enum exposure exposure[MAX_DATA];
    unsigned members_out;
    bool unreachable;
    uint64_t lost_bytes;
};

/* Of one member, in this process. */
struct block_counters {
    uint64_t damaged, repaired, rebuilt;
};

/* What has gone wrong lately with the disk at one path. */
struct troubles {
    unsigned read_errors;
    int64_t halved_at;
    unsigned rotten_scrubs; /* repairs in a row that found much damage there */
    bool failed_as_spare;   /* a move to it has failed, so none is tried by itself */
};

enum client_kind {
    CLIENT_READ,
    CLIENT_WRITE,
    CLIENT_ZERO, /* or trim */
    CLIENT_KINDS,
};

struct client_counters {
    uint64_t bytes, errors;
    struct histogram latency;
};

/* Of one kind of job, in this process. */
struct history {
    uint64_t results[RESULT_COUNT];
    struct timetable timetable;
    bool failure_told;  /* of one that the daemon tries again and again */
    int64_t pause_told; /* when the pause began that is known to hold it back */
};

struct array {
    struct array_env *env;
    struct loop *loop;
    struct array_spec spec;
    char word[SHELL_WORD_BYTES(MAX_NAME_BYTES)]; /* its name, in a command that is advised */
    unsigned k, m, columns;
    unsigned first_home;           /* the members before it are inplace data */
    unsigned paths;                /* the columns, and the spares */
    struct disk *disks[MAX_PATHS]; /* by configured path */
    struct disk *metas[MAX_PATHS]; /* the same, from `first_home` on */
    struct twin *twins;            /* m of them, beside `metas`, with which they trade disks */
    struct disk_counters counters[MAX_PATHS];
    struct block_counters blocks[MAX_PATHS];
    struct troubles troubles[MAX_PATHS];
    struct memo memos[MAX_DATA];
    struct foreign_writes foreign_writes[MAX_DATA];
    struct client_counters clients[CLIENT_KINDS];
    int64_t stage_time[TRACKS];
    int open_error[MAX_PATHS]; /* of `disks` */
    uint8_t *zeros;            /* one block */
    uint64_t zero_sum;

    const bool *disowned;       /* by path, or NULL: homes that the operator has given up */
    uint64_t written_tokens[2]; /* of the last label that this process wrote */

    /* Set by assembly. */
    struct label *label; /* the newest, or NULL if there is none */
    struct member *members;
    struct tally tally;
    struct log_header *logged; /* an entry that has not been retired, or NULL */
    int read_only;         /* if not 0, the -errno for which no label or record can be written */
    unsigned tokens_owed;  /* before the next write is acknowledged */
    unsigned agreed_homes; /* how many held the records when no token was last owed */
    uint64_t failures;     /* counts the times that some were added */
    bool labels_agree, generation_owed;
    bool remembered; /* the state folder says that it has had a label */
    int64_t seen_rests_until;
    bool known; /* this process has seen the array, as `known_uuid` */
    uint8_t known_uuid[UUID_BYTES];

    /* Once halted, nothing is written until the next assembly. */
    bool halted;
    bool locked_out;  /* only because another process holds it */
    bool awaits_fail; /* only because too few homes are here */
    struct error fault;
    bool writing;        /* the generation has advanced since assembly */
    bool dropped;        /* a member has gone since assembly */
    bool zones_dirty;    /* or a member's flag: the label in memory has news for the disks */
    uint64_t suspicions; /* counts the findings that a scrub under way may have passed over */
    uint64_t batch;
    struct lock label_lock, log_lock;
    STAILQ_HEAD(, update) updates; /* waiting for the log */

    struct volume *volume; /* while it is live; its fibers need no `lock` */
    bool served, watched;
    bool rebuild_declined; /* the operator has cancelled one, so none starts by itself */
    bool move_declined;    /* likewise a move of a failing member */
    bool scrub_declined;   /* likewise a scrub, also if one has failed */
    unsigned exports_open;

    struct saved_set saved[MAX_DATA];           /* by column: the set that is being added to */
    char last_healed[MAX_DATA][SAVED_ID_BYTES]; /* a volume's latest set, until a put-back */
    struct lock saved_lock;
    struct error unsaved; /* why a save has failed since the last job began; or empty */
    unsigned unsaved_column;

    struct lock lock;
    struct job *job;
    bool job_assembling; /* so a fresh snapshot is on its way */
    bool gives_up_twins; /* the operator does without a second meta file that is not here */
    bool closing;
    bool resuming; /* it is being found out whether one was interrupted */
    struct history history[JOB_KINDS];
    struct error refusal; /* of the last sync, if no member's state shows why; or empty */
    unsigned callers;
    uint64_t refreshes_wanted, refreshes_done;
    struct waiters changed; /* any of these, or the job's controls */
    json_t *snapshot;
    enum outcome outcome;        /* from what is known; a job ends with it */
    enum outcome status_outcome; /* also from what is only suspected */
    struct reported reported;
};

static inline struct entry *entry_of(const struct array *array, const struct member *member)
{
    return &array->label->entries[member->column];
}

static inline bool is_data(const struct array *array, const struct member *member)
{
    return member->column < array->first_home;
}

static inline bool is_striped(const struct array *array)
{
    return array->spec.layout == LAYOUT_STRIPED;
}

static inline struct member *member_at(const struct array *array, uint64_t row, unsigned column)
{
    return &array->members[geometry_member(array->label, row, column)];
}

/* Whether records may be read from its home. */
static inline bool holds_records(const struct array *array, const struct member *member)
{
    return member->active && entry_of(array, member)->flags & ENTRY_HOLDS_RECORDS;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `each` is the name of a new variable. */
#define FOR_COLUMNS(array, each, from, to)                                                         \
    for (struct member *each = (array)->members + (from); each < (array)->members + (to); each++)
/* NOLINTEND(bugprone-macro-parentheses) */
#define FOR_EACH_MEMBER(array, each) FOR_COLUMNS (array, each, 0, (array)->columns)
#define FOR_EACH_DATA(array, each) FOR_COLUMNS (array, each, 0, (array)->first_home)
#define FOR_EACH_HOME(array, each) FOR_COLUMNS (array, each, (array)->first_home, (array)->columns)
#define FOR_EACH_STANDBY(array, each) FOR_COLUMNS (array, each, (array)->columns, (array)->paths)
#define FOR_EACH_PATH(array, each) FOR_COLUMNS (array, each, 0, (array)->paths)
/* Of an inplace array. */
#define FOR_EACH_PARITY(array, each) FOR_COLUMNS (array, each, (array)->k, (array)->columns)

/* array_free() waits for every fiber that has entered. */
void array_enter(struct array *array);
void array_leave(struct array *array);
/* Keeps the first cause. Returns -1. */
int array_halt(struct array *array, enum outcome outcome, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Logs it, and tells the process. `member` may be NULL. */
void array_event(struct array *array, enum event event, const struct member *member,
                 const char *format, ...) __attribute__((format(printf, 4, 5)));

/* Higher than that of any batch before, also across a crash. */
uint64_t next_batch(struct array *array);
/* Call it with each batch number that is read from a member, so that the next one is higher. */
void batch_seen(struct array *array, uint64_t batch);
