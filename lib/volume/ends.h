/*
 * The ends of an exported data member hold its partition table, LUKS header and superblocks, so any
 * mount changes them. They are compared with their checksums before a volume serves, since it would
 * take an edit for damage, and undo it. docs/volumes-safety.md says how an edit is told from rot
 * and from a torn write. Loop thread only.
 */
#pragma once

#include "volume/pages.h"

/* Start from zeros. */
struct ends {
    struct journaled_end *journaled;
    size_t journaled_count;
    struct edited_block *blocks;
    size_t block_count;
    bool edited[MAX_DATA];
    bool in_journal[MAX_DATA]; /* set by the replay: it has blocks for that member, anywhere */
};

/* These three do not wait. */
bool row_is_at_end_of(const struct array *array, const struct member *member, uint64_t row);
/* Of any data member. */
bool row_is_at_an_end(const struct array *array, uint64_t row);
/* The journal has this record of a row. Call it in the order of the batches. */
void ends_note(struct ends *ends, const struct array *array, uint64_t row,
               const struct block_record *record);

/* Finds the members that were edited, before anything is replayed. Waits. -1 if halted. */
int ends_compare(struct ends *ends, struct volume *volume);
/* Marks the edited blocks as undecided, which keeps a volume from starting. Waits. -1 if halted. */
int ends_mark(const struct ends *ends, struct volume *volume);
void ends_free(struct ends *ends);
