/*
 * Wrong blocks that a running volume meets, and that may hold an edit. Such a block is undecided:
 * clients get its checksummed bytes from parity, and its member keeps what it holds until the
 * operator keeps or undoes that. docs/volumes-safety.md has the rule. As stripe.h.
 */
#pragma once

#include "policy/policy.h"
#include "stripe/stripe.h"

/* Sets the cells' `undecided`. Call it once the stripe's wrong blocks are restored in memory, and
 * before any is written back. */
int doubt_find_edits(struct stripe *stripe);
/* Makes the undecided cells of the `named` members good, with what those members hold, and sets
 * `renew` for their rows, which then need new parity. */
int doubt_take_edits(struct stripe *stripe, const bool *named, bool *renew);
/* A job has compared all of a member, after the kernel's count was `before`. `unmended` of its
 * blocks are still wrong, `undecided` of them perhaps by an edit. Does not wait. */
void doubt_note_compared(struct array *array, unsigned column, struct write_count before,
                         uint64_t unmended, uint64_t undecided);
