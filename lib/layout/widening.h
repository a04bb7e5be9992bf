/*
 * A striped array between two shapes. The label has the new k and m, so every row is as wide as the
 * new shape, and only where its blocks lie tells an old row from a new one.
 *
 * An old row keeps its blocks where they were. Its new data columns are unwritten, and lie on new
 * members; so do its new parities, which are computed only when the row is next written. No element
 * of the matrix depends on k or m, so its old parity stays right.
 *
 * Wider records need room while the members may be full. So each member gets a *work area*. Where
 * there is no room after the last row, the areas are cleared among the last rows: in each range of
 * rows, some members trade places with the unwritten columns. An area holds the records, and before
 * them the *park*. That takes the new rows whose own place still holds old ones.
 *
 *     new rows | gap | old rows, with the work areas among the last | old records
 *
 * While the data moves, old rows are numbered from `park_rows` on, so that a parked row and the old
 * row in its place each have a record. Any thread.
 */
#pragma once

#include "format/label.h"

/* The offset in the export of a block that has none. */
#define NOWHERE ((uint64_t)1 << 62)

/* How many members any row can lose. */
static inline unsigned label_tolerance(const struct label *label)
{
    return label->widening.stage ? label->widening.m : label->m;
}

/* What is added to the place of an old row to give its number. */
static inline uint64_t widening_shift(const struct label *label)
{
    return label->widening.stage == WIDENING_MOVING ? label->widening.park_rows : 0;
}

uint64_t widening_first_old_row(const struct label *label);

static inline bool row_is_old(const struct label *label, uint64_t row)
{
    return label->widening.stage && row >= widening_first_old_row(label);
}

/* The record of such a row means nothing. */
static inline bool row_is_in_gap(const struct label *label, uint64_t row)
{
    return label->widening.stage && row >= label->widening.moved && !row_is_old(label, row);
}

/* The bytes of the export below this offset are in new rows. */
static inline uint64_t widening_position(const struct label *label)
{
    return label->widening.moved * label->k * label->block_size;
}

/* What to leave free on members of that size, so that one more disk or parity finds room for its
 * wider records. It is 0 if it would take more than a 16th of them. */
uint64_t widening_reserve(const struct label *label, uint64_t size);

/* The rest is only for a label that has a widening. */

/* How many new rows the data takes. */
uint64_t widening_new_rows(const struct label *label);
/* Whose block a column of an old row is. */
unsigned widening_member(const struct label *label, uint64_t row, unsigned column);
/* Where a member has a row's block, in blocks from its first. */
uint64_t widening_place(const struct label *label, unsigned member, uint64_t row);
/* Where the work areas end, and the last row in which members trade places. */
uint64_t widening_areas_end(const struct label *label);
uint64_t widening_clearing_end(const struct label *label);
/* The least size of a member, with room for the records of the new shape after the work areas. */
uint64_t widening_member_bytes(const struct label *label);

/* Plans it in a label that has the new shape, and the old in `table_k` and `table_m`. With no
 * `room`, the work areas go after the old records. With it, they are cleared on members of that
 * size, and the result is false if they would be in the way of the new rows. */
bool widening_plan(struct label *label, uint64_t park_rows, uint64_t room);
/* Gives the label the records of WIDENING_MOVING. The caller has yet to make the granule map. */
void widening_place_records(struct label *label);
/* Whether its fields are in range. */
bool widening_is_sound(const struct label *label);
