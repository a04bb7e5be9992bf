/*
 * The ends of an exported data member hold its partition table, LUKS header and superblocks. The
 * start of each partition counts as an end too, and so does an XFS log. A mount of a known
 * filesystem changes them, so they are compared with their checksums before a volume serves.
 * docs/volumes-safety.md says how an edit is told from rot and from a torn write. Loop thread only.
 */
#pragma once

#include "format/record.h"
#include "journal/versions.h"
#include "membership/array.h"

struct edited_block {
    uint64_t row, sum;
    unsigned column;
};

/* Start from `{array, before}`. */
struct ends {
    struct array *array;
    const struct label *before; /* the start, which sets a rebuild back if a sample differs */
    struct journaled_end *journaled;
    size_t journaled_count;
    struct edited_block *blocks;
    size_t block_count;
    bool edited[MAX_DATA];

    /* Set by the replay. */
    bool in_journal[MAX_DATA];           /* it has blocks for that member, anywhere */
    const struct replay_edits *versions; /* of those blocks, during the comparison */
};

/* Finds a member's partitions, and so its ends. Waits. */
void ends_scan(struct array *array, unsigned column);
/* Of every data member. -1 if suspended. */
int ends_scan_all(struct array *array);
/* A client has written to an export. Waits, if its partitions may have changed. */
void ends_note_write(struct array *array, unsigned column, uint64_t offset, uint64_t length);

/* From here to ends_note(), nothing waits. */
/* Whether the row holds a known superblock or log, or a place where an unknown superblock may
 * be. */
bool row_may_hold_superblock(const struct array *array, const struct member *member, uint64_t row);
/* Whether the member's block differs from the right bytes as little as bit rot makes it. */
bool differs_like_rot(const struct array *array, const struct member *member, uint64_t row,
                      const uint8_t *found, const uint8_t *right);
/* Whether a member that has been out may have missed a write to its own block of the row. */
bool missed_write(struct array *array, uint64_t row, const struct member *member);
/* Whether a block with this checksum holds what the last write to it was to replace. */
bool is_dropped_write(const struct block_record *record, uint64_t sum);
bool row_is_at_end_of(const struct array *array, const struct member *member, uint64_t row);
/* Of any data member. */
bool row_is_at_an_end(const struct array *array, uint64_t row);
/* For replay_list(), with the ends as `arg`: the journal has this record of a row. */
void ends_note(void *arg, uint64_t row, const struct block_record *record);

/* Finds the members that were edited, before anything is replayed. Waits. -1 if suspended. */
int ends_compare(struct ends *ends, struct array *array);
/* Whether a data member that is about to catch up was edited while it was out. Waits. */
bool ends_show_edit(struct array *array, const struct member *member);
/* Marks the edited blocks as undecided, which keeps a volume from starting. Waits. -1 if
 * suspended. */
int ends_mark(const struct ends *ends, struct array *array);
void ends_free(struct ends *ends);
