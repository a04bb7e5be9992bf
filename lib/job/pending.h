/* The first rebuild of a parity that an inplace array has gained. No record has its checksums yet,
 * so it is computed from the data, and not restored. `targets` is by member. Loop thread only. */
#pragma once

#include "stripe/stripe.h"

/* Before the read: if a target is pending in the row, wants the data. Returns whether one is. */
bool pending_want(struct stripe *stripe, unsigned i, const bool *targets);
/* After it: gives those targets their blocks and their checksums, where the data is whole, and
 * elsewhere marks them as damaged. Online it writes the blocks too. Waits, and returns as stripe.h
 * says. */
int pending_fill(struct stripe *stripe, const bool *targets);
