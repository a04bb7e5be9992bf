/* Bringing a disk into the array: by its creation, by a rebuild, or by a move. Loop thread only. */
#pragma once

#include "membership/array.h"

/* The first label of the configured array, for the disks as they are. The caller frees it. */
struct label *label_draft(const struct array *array);
/* Takes that label over, and makes every metadata device active. `sampled` is by column: see
 * ENTRY_SAMPLED. */
void label_adopt_draft(struct array *array, struct label *label, const bool *sampled);

/* How a member is to be rebuilt. */
struct rebuild_terms {
    uint32_t guards;       /* of ENTRY_GUARDED, ENTRY_WIPED and ENTRY_SAMPLED */
    uint64_t first_row;    /* it is complete below this */
    uint64_t missed_after; /* it has every transaction up to this one; 0 if that is not known */
    bool replaced;         /* this disk never held the data */
    bool new_disk;         /* so it is not the one that was failing */
    bool cleared;          /* every block is about to be rewritten, so it is no longer suspect */
    bool lays_out;         /* its metadata device is laid out anew */
    bool keeps_copies;     /* but the area with the copies of the ends stays where it is */
};

/* The labels must be committed after this, and before anything is written to the member. */
void member_begin_rebuild(struct array *array, const struct member *member,
                          const struct rebuild_terms *terms);
/* From now on it takes writes. The labels must advance after this. */
void member_join(struct array *array, const struct member *member);
/* Every block and record of it is durable. */
void member_end_rebuild(struct array *array, const struct member *member);

/* The labels must advance after this, and before anything is written to `to`. */
void member_begin_move(struct array *array, const struct member *member, const struct disk *to);

/* Where a member has been copied to. */
struct move_terms {
    const struct member *standby; /* NULL for its successor: see former.h */
    bool sampled;                 /* only samples have shown that disk to be blank */
    struct stamp stamp;           /* for a bare data member */
};

/*
 * That disk is a whole mirror of the member's, so the two change places, and the old disk becomes
 * the mirror. False if the mirror, or any member, has failed first. Waits.
 *
 * A successor that is a metadata device becomes the member only once it has its label. Until then a
 * crash must still lead to the former disk, so the caller notes the new path after that.
 */
bool member_end_move(struct array *array, const struct member *member,
                     const struct move_terms *terms);
/* Has `mirror` get every write to the member's `disk` but those of labels. */
void member_set_mirror(const struct array *array, const struct member *member, struct disk *mirror);

/* The widening_reserve() of a striped array. Files need none, since they can be extended. */
uint64_t array_reserve(const struct array *array, const struct label *shape, uint64_t size);
