/*
 * Edit or damage? The stripe requests finds that a block differs from its checksum. On a bare data
 * member that may be rot, which a repair should undo, or the user's own edit, which it must not.
 * This module gathers the evidence, and decides. Loop thread only.
 */
#pragma once

#include "ends/partitions.h"
#include "policy/memo.h"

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

/* What one assembly has found out about edits to a bare data member. */
struct evidence {
    enum trust trust;
    bool has_writer;       /* a job has found the file open for writing elsewhere */
    int64_t doubted_ctime; /* what its stamp gets for that */
    char mounted[256];     /* as in `struct disk_probe` */
    bool seen_mounted;     /* the state folder has noted one since the last comparison */
    unsigned samples, samples_differing; /* blocks that held something, if any were read */
    bool ends_differ;                    /* of a block device */
    /* The saved set with the part of an undecided edit that a replay had to overwrite, or empty. */
    char split_edit[SAVED_ID_BYTES];

    /* What the operator has told the sync at hand. */
    bool named;        /* its undecided blocks are edits */
    bool takes_damage; /* and so are those that the records call damage */

    enum protection protection;
    bool seen_protected;  /* the state folder says so of the device at its path */
    bool write_protected; /* it has the flag, or gets it as soon as we stop writing */
    int protection_error; /* -errno, if it should have the flag and has not */
};

/* What others have written to a data block device, by the kernel's count. */
struct foreign_writes {
    struct traffic traffic; /* less our own writes; all zeros if there is nothing to compare */
    bool seen;              /* since a job last compared all of the member */
};

/* What has been written to a block device: foreign.h. */
struct write_count {
    uint64_t sequence; /* the kernel's, for the disk; 0 if nothing is known */
    int64_t foreign;   /* bytes: the kernel's count, less `own` */
    uint64_t own, errors;
    bool exact;
};

/* What keeps a direct edit of an exported member from being undone: ends.h and doubt.h. */
struct guarded {
    struct partitions partitions;
    struct lock scan;
    struct write_count verified; /* when it last was taken to match its checksums */
    bool unverified;             /* a mount before the start need not have shown at its ends */
    bool doubted;                /* a block at its ends differed at the start, and is no rot */
    bool has_undecided;
    bool catching_up; /* it is being rebuilt, but holds its own bytes and is not to be wiped */
    bool in_use;      /* its export has been written to since the start */
};

/* What the records say is wrong. */
struct tally {
    const struct member *without; /* counted as out though it is not; or NULL */
    uint64_t damaged[MAX_COLUMNS], unknown[MAX_COLUMNS];
    bool unreadable[MAX_COLUMNS];     /* some damaged block was never read */
    bool awaits_reading[MAX_COLUMNS]; /* some void block was never read */
    uint64_t filled_damaged[MAX_COLUMNS], filled_unknown[MAX_COLUMNS]; /* read, and not zeros */
    uint64_t unsynced_rows;
    uint64_t unsynced_bytes; /* the data in them that has no parity */
    bool rewritten;     /* some void block holds new bytes that only an offline sync takes in */
    unsigned worst_row; /* the most blocks that any row lacks */
    unsigned worst_beside[MAX_DATA];   /* the same, without that bare data member's own block */
    bool lacking[MAX_COLUMNS];         /* some marked row cannot count on that member's block */
    struct ranges lost[MAX_DATA];      /* by export */
    struct ranges undecided[MAX_DATA]; /* likewise: the unknown data blocks */
};

struct policy {
    struct evidence evidence[MAX_PATHS]; /* by column */
    struct guarded *guarded;             /* by bare data member, while the array is online */
    struct tally tally;
    uint64_t tallied_marks; /* what that was counted from */
    unsigned tallied_out, tallied_unreliable;

    /* These outlast an assembly. */
    struct memo memos[MAX_DATA];
    struct foreign_writes foreign_writes[MAX_DATA];
    bool in_job;
    bool paused;     /* the volume has stopped under its clients, for a change of shape */
    bool agreed;     /* and all of its metadata devices, which are local, have the new label */
    bool remembered; /* the state folder says that the array has had a label */
    int64_t seen_rests_until;
    int64_t next_damage_event, next_refusal_event, next_unsaved_warning;
};

static inline struct evidence *evidence_of(const struct array *array, const struct member *member)
{
    return &array->policy->evidence[member->index];
}

static inline struct guarded *guarded_of(const struct array *array, unsigned column)
{
    return &array->policy->guarded[column];
}

/* The volume is cut off or paused, so its clients expect it back. What has befallen a member since
 * is then judged as a running volume would, and not as a sign that the user has edited it. */
static inline bool service_was_interrupted(const struct array *array)
{
    return array->label->live || array->policy->paused;
}

static inline const struct tally *tally_of(const struct array *array)
{
    return &array->policy->tally;
}
