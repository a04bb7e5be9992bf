/*
 * Write protection. Filesystems keep their metadata in the same rows on every disk, so merely
 * mounting one data member read-write can cost another its superblock. A data block device that
 * parity covers therefore carries the kernel's read-only flag, unless the operator has released it.
 * Loop thread only.
 */
#pragma once

#include "membership/array.h"

/* The first five do not wait. */
/* Whether it has the flag at this moment. */
bool is_write_protected(const struct array *array, const struct member *member);
bool is_released(const struct array *array, const struct member *member);
/* A data member that is out or damaged, and that parity could no longer restore after edits to the
 * released members and to those in `named`, which may be NULL. Or NULL. */
const struct member *endangered_by_edits(const struct array *array, const bool *named);
/* For that reason, a released member is protected again for now. */
bool is_release_suspended(const struct array *array, const struct member *member);
/* Says whose flag an open for writing may lift. On any other disk it is the operator's own. */
void protection_claim(struct array *array);

/* Makes each flag what the label says, or with no label to go by, what the state folder does. */
void protection_update(struct array *array);
/* For a sync, which must not let a released member change behind what it has read. */
void protection_extend_to_released(struct array *array);
/* Returns 0 or -errno. */
int protection_lift(struct array *array, const struct member *member);

#define NAMES_BYTES (MAX_DATA * sizeof "data128, ")

struct protection_status {
    bool exported, served;
    char protected[NAMES_BYTES]; /* the names of those that have the flag, as members_list() gives
                                    them */
    char lifted[NAMES_BYTES];    /* of those that lack it while we serve them or write to them */
    char devices[NAMES_BYTES];   /* of those that can have it */
    int errors[MAX_DATA];        /* by column: why one that should have it has not */
};

/* Does not wait. */
void protection_describe(const struct array *array, struct protection_status *status);
