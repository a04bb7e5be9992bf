/*
 * What a write through an export replaces on its data member. The new record tells of it by a
 * fingerprint, so that a write which the disk has dropped or missed does not pass for an edit.
 * Nothing here waits.
 */
#pragma once

#include "stripe/stripe.h"

/* Whether the block must be read, even for a write that covers all of it. */
bool replaced_is_read(const struct stripe *stripe, unsigned i, unsigned column);
/* For the record of a block that is written, once the old blocks have been fetched. */
uint32_t replaced_fingerprint(const struct stripe *stripe, unsigned i, unsigned column);
/* Finishes the member's part of the row's new record, once that has its checksums. */
void replaced_settle(const struct stripe *stripe, unsigned i, const struct member *member,
                     bool written, struct block_record *next);
