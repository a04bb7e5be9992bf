/*
 * A stripe request's step of restoring blocks. A block is restored from the first of these that
 * works, and the result counts only if it has the checksum in the row's record:
 *
 * 1. Its checksum is that of zeros, so it is zeros.
 * 2. Offline, a metadata device has a copy of it, as one of the data members' ends.
 * 3. It is decoded from k other blocks of its row: good ones, zeros, and if those are too few,
 *    copies. Parity that was miscalculated matches its own checksum, so if the result is wrong,
 *    each parity block is left out in turn.
 * 4. Last, a block that its member was thought to lack is read after all, and 3 is tried again.
 *
 * stripe_read() makes the first try at 3 for a whole request at once, on any engine. The tries here
 * run on the CPU, a row at a time. Before a volume has started there are no records to trust, so
 * journal/salvage.h decodes then. Returns as stripe.h says.
 */
#pragma once

#include "stripe/stripe.h"

/* Restores the wanted cells that are lacking, and reads the rest of their rows for that. Online it
 * also restores every faulty cell of those rows. A cell that cannot be restored stays as it was. */
int stripe_reconstruct(struct stripe *stripe);

/* If a data block of the row is lacking, finds the copies of the ends, once in a job. */
void stripe_find_copies(struct stripe *stripe, unsigned i);
/* Whether the block can be had without decoding. Does not wait. */
bool block_is_known(const struct stripe *stripe, unsigned column, unsigned i);
