/*
 * The label: what an array is, and the state of each member. docs/format.md gives the bytes. Any
 * thread.
 */
#pragma once

#include "device/driver.h"
#include "engine/matrix.h"

#define MAX_NAME_BYTES 63
#define MAX_PATH_BYTES 1023
#define MIN_BLOCK_SIZE 4096
#define MAX_BLOCK_SIZE 1048576
#define MAX_CHUNK_SIZE (16 * 1048576)
#define MAX_MEMBER_BYTES ((uint64_t)1 << 56)

#define LABEL_AREA_BYTES ((size_t)512 * 1024)
#define UUID_BYTES 16
#define ZONE_BITS 32768
#define MAX_MAP_BYTES 32768
#define SELF_SPARE UINT32_MAX

enum layout {
    LAYOUT_INPLACE,
    LAYOUT_STRIPED,
    LAYOUTS,
};

enum entry_state {
    ENTRY_OK,
    ENTRY_FAILED,     /* taken out by the operator, or after a write error */
    ENTRY_STALE,      /* absent while the array was written to */
    ENTRY_REBUILDING, /* complete below `rebuilt_rows` */
};

enum entry_flag {
    ENTRY_HAS_META = 1 << 0,
    ENTRY_HOLDS_RECORDS = 1 << 1, /* its metadata device has every record, and the log */
    ENTRY_BAD_RECORDS = 1 << 2,   /* a scrub found damaged copies there */
    ENTRY_WRITTEN = 1 << 3,       /* a sync has begun to write parity to it */
    ENTRY_REPAIRING = 1 << 4,     /* our own writes may have moved its mtime */
    ENTRY_ACCEPTED = 1 << 5,      /* named with --changed for the unfinished sync */
    ENTRY_HALF_SYNCED = 1 << 6,   /* a sync has taken in only some of its changes */
    ENTRY_REPLACED = 1 << 7,      /* the disk that is being rebuilt never held its data */
    ENTRY_MISSED_WRITES = 1 << 8, /* a volume has gone on without it */
    ENTRY_FAILING = 1 << 9,       /* it does not keep writes, or keeps giving errors */
    ENTRY_SUSPECT = 1 << 10,      /* it has had a wrong block since the last whole scrub */
    ENTRY_SAMPLED = 1 << 11, /* only samples showed it blank: new rows are read before writing */
    ENTRY_GUARDED = 1 << 12, /* the unfinished rebuild may overwrite only zeros */
    ENTRY_WIPED = 1 << 13,   /* the unfinished rebuild may overwrite anything, and saves nothing */
    ENTRY_GAPS = 1 << 14,    /* blocks that are marked as damaged may be gaps that a rebuild left */
    ENTRY_RELEASED = 1 << 15, /* the operator may edit it until the next sync */
    ENTRY_OUTGROWN = 1 << 16, /* it was edited directly while it was larger than `size` */
    ENTRY_MOVING = 1 << 17,   /* the unfinished job moves it to another disk */
    /* Of a data member, either of these two: past `synced_size`, a block whose checksum is that of
     * zeros is left out of parity, and counts as zeros whatever the member holds. */
    ENTRY_JOINING = 1 << 18, /* it is being taken in; of a parity member, until its first rebuild */
    ENTRY_LEAVING = 1 << 19, /* it is being taken out of parity */
    ENTRY_RETIRED = 1 << 20, /* it has left, and its column is zeros */
};

#define ENTRY_CHANGING (ENTRY_JOINING | ENTRY_LEAVING)
/* With neither, the unfinished rebuild of a data member saves what it overwrites. */
#define ENTRY_LICENCE (ENTRY_GUARDED | ENTRY_WIPED)

/* A label has each of these only while one of its entries has a flag that belongs to it. */
enum compatible_feature {
    FEATURE_MEMBER_HEALTH = 1 << 0,    /* ENTRY_FAILING and ENTRY_SUSPECT */
    FEATURE_OVERWRITE_GUARDS = 1 << 1, /* those from ENTRY_SAMPLED to ENTRY_GAPS */
    FEATURE_RELEASE = 1 << 2,          /* ENTRY_RELEASED */
    FEATURE_END_COPIES = 1 << 3,       /* unlike those: while `copies.state` is not COPIES_NONE */
    FEATURE_META_COPIES = 1 << 4,      /* while some entry has a `meta_copy.pairing` */
    FEATURE_OUTGROWN = 1 << 5,         /* ENTRY_OUTGROWN */
    FEATURE_MOVING = 1 << 6,           /* ENTRY_MOVING */
};

/* A program that does not know one of these must not open the array. */
enum incompatible_feature {
    FEATURE_SPARSE_GRANULES = 1 << 0,
    FEATURE_HALF_COPIES = 1 << 1, /* while some entry has a `half_copy` */
    FEATURE_ROSTER = 1 << 2,      /* while some entry is joining, leaving or retired */
    FEATURE_TABLE_SHAPE = 1 << 3, /* while `table_k` is not 0 */
    FEATURE_WIDENING = 1 << 4,    /* while `widening.stage` is not WIDENING_NONE */
};

/* Why a metadata device lacks some copies of the ends. */
enum shortfall {
    SHORTFALL_NONE,
    SHORTFALL_NO_ROOM,
    SHORTFALL_OCCUPIED,
    SHORTFALL_UNWRITABLE,
    SHORTFALL_NO_ORIGINAL,
    SHORTFALL_TOO_MANY,
};

/* A metadata device's copies of the ends. Use its area only through layout/copy_area.h. */
struct metadev_copies {
    uint64_t offset;
    uint32_t slots, held; /* in blocks */
    uint32_t shortfall;
};

enum copies_state {
    COPIES_NONE,
    COPIES_OUTDATED, /* the records may have changed since the copies were counted */
    COPIES_SETTLED,
};

/* The copies of the ends on all metadata devices together. */
struct label_copies {
    uint32_t state;
    uint32_t wanted, kept; /* different blocks */
    uint64_t digest;       /* of the wanted blocks' checksums; 0 while copies are being written */
};

enum pairing {
    PAIRING_NONE,
    PAIRING_BOTH,     /* both meta files take every write */
    PAIRING_ALONE,    /* only the one that has this label does */
    PAIRING_UNPROVEN, /* the same, and it may have been the older of the two */
};

/* A parity member's second meta file. */
struct meta_copy {
    uint32_t pairing;
    uint64_t inode, birth; /* of the file that is being made, if the inode is not 0 */
    char path[MAX_PATH_BYTES + 1];
};

/* The new disk to which the operator has begun to move a member. If the member has no label,
 * samples would take that disk for it. */
struct half_copy {
    uint64_t inode, birth;
    uint64_t path_sum; /* 0 if there is no such disk */
    uint64_t since;    /* a transaction: the rows of later ones may be outdated there */
};

/* A member, as the label has it. */
struct entry {
    uint32_t state, flags;
    uint64_t size;        /* of a data member: the bytes that parity covers */
    uint64_t synced_size; /* of those, how many a finished sync has covered */
    uint64_t generation;  /* the last in which its metadata device took labels */
    uint64_t rebuilt_rows;
    int64_t left_mtime;    /* if not 0: we have not written to its file since then */
    uint64_t missed_after; /* while it is out: it has every transaction up to this one */
    uint64_t records_offset, capacity; /* in its metadata device; the capacity is in rows */
    struct stamp stamp;                /* of a data member, when it last matched the records */
    uint64_t inode, birth;             /* of the file or device that we have been writing to */
    struct metadev_copies copies;
    struct meta_copy meta_copy;
    struct half_copy half_copy;
    char path[MAX_PATH_BYTES + 1], meta[MAX_PATH_BYTES + 1];
};

enum widening_stage {
    WIDENING_NONE,
    WIDENING_CLEARING, /* the work areas are being freed, and the records are where they were */
    WIDENING_MOVING,   /* the records are in the work areas, and the data is being moved */
};

/* A striped array on its way to the label's k and m: layout/widening.h. */
struct widening {
    uint32_t stage, k, m; /* the old shape */
    uint64_t rows;        /* the old capacity */
    uint64_t area_start, area_rows, park_rows;
    uint64_t cleared;            /* the work areas are free below this row */
    uint64_t moved;              /* the rows below this one have the new shape */
    uint64_t parked, parked_end; /* these rows lie in the work areas */
    uint64_t zero_sum;           /* of a block; not on disk */
};

enum label_job {
    LABEL_JOB_NONE,
    LABEL_JOB_SYNC,
    LABEL_JOB_SCRUB,
    LABEL_JOB_REPAIR,
    LABEL_JOB_REBUILD,
};

/* Owned by whoever made or decoded it. The labels of one commit differ only in `self`. */
struct label {
    uint32_t compatible; /* as it was read: label_encode() works them out anew */
    uint8_t uuid[UUID_BYTES];
    char name[MAX_NAME_BYTES + 1];
    uint32_t layout, k, m, block_size, chunk_size, self;
    uint32_t live; /* it is being served, or was not stopped cleanly: the journal counts */
    uint32_t map_bytes, granule_pages; /* see label_map() */
    bool sparse_granules;              /* some may be: see records/sparse.h */
    uint64_t log_bytes;
    uint64_t generation, sequence;  /* the newest label is the highest in this order */
    uint64_t token, previous_token; /* random names of this generation and the last */
    uint64_t mount_id;              /* a random name, new with each sync and rebuild */
    uint64_t retired;               /* every transaction up to this one is in place */
    uint64_t recorded_rows;         /* the rows from here on are unprotected */
    uint64_t witness_row;           /* the last row whose parity was replaced */
    uint64_t suspect_after;         /* if not 0, later transactions came from a device that lied */
    int64_t last_sync, last_scrub;  /* seconds since 1970, or 0 */
    uint32_t job;                   /* unfinished */
    uint64_t job_row;
    struct label_copies copies;
    uint32_t table_k, table_m; /* the columns that stored records have; both 0 for k and m */
    struct widening widening;
    uint8_t zones[ZONE_BITS / 8]; /* a clear bit: every block in those zones is good */
    struct entry entries[];       /* by column */
};

enum label_verdict {
    LABEL_VALID,
    LABEL_NONE,
    LABEL_DAMAGED,
    LABEL_TOO_NEW, /* intact, but needs a feature that this version lacks */
};

/* Zeroed, apart from k and m. Release it with free(). */
struct label *label_new(unsigned k, unsigned m);
struct label *label_copy(const struct label *label);

/* A bit for each granule of record pages: its rows have records, even past `recorded_rows`. */
static inline uint8_t *label_map(const struct label *label)
{
    return (uint8_t *)&label->entries[label->k + label->m];
}

/* The checksum of a block of zeros. */
uint64_t label_zero_sum(const struct label *label);

/* Whole pages that are sure to hold it. */
size_t label_room(const struct label *label);
/* Fills label_room() bytes. */
void label_encode(const struct label *label, uint8_t *bytes);
/* From a label's first page, how many bytes to read: whole pages, within the label's area. */
size_t label_span(const uint8_t *page);
/* Sets `*label` only when it is intact. Its geometry is unchecked: see layout/label_decode.h. */
enum label_verdict label_unpack(const uint8_t *bytes, size_t length, struct label **label);
bool label_newer(const struct label *a, const struct label *b);
/* Whether a metadata device has missed at most a write of labels. Two starts that were both cut
 * short, with different metadata devices present, can each have got one token past the same one. */
bool label_keeps_up(const struct label *own, const struct label *newest);
