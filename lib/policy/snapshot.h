/*
 * The offline policy: what the differences in a request that has been read are, by the members'
 * stamps and by the marks that earlier jobs have left in the records. Loop thread only.
 */
#pragma once

#include "stripe/stripe.h"

enum verdict {
    VERDICT_UNSEEN, /* not read, or its member is out */
    VERDICT_SAME,
    VERDICT_CHANGE,
    VERDICT_DAMAGE, /* also unreadable */
    VERDICT_UNKNOWN,
};

enum outlook {
    OUTLOOK_UNEXAMINED, /* parity was not read */
    OUTLOOK_RESTORABLE,
    OUTLOOK_LOST,
};

/* See mismatch.h. Both wait. */
int snapshot_resolve(struct stripe *stripe);
int snapshot_record(struct stripe *stripe);

/* Of what the member gave, even if the block has been restored since. */
enum verdict block_verdict(const struct stripe *stripe, unsigned column, unsigned i);
/* Of a block that differs. */
bool damage_may_be_edit(const struct stripe *stripe, unsigned column, unsigned i);
/* The fingerprint of what was read. */
uint32_t block_fingerprint(const struct stripe *stripe, unsigned column, unsigned i);

/* Once everything readable has been read, and stripe_find_copies() has looked. */
enum outlook row_outlook(const struct stripe *stripe, unsigned i);
/* Adds the row's verdicts to the stripe's counts. */
void row_count(struct stripe *stripe, unsigned i);
/* The row's record, with its verdicts noted. */
void row_marks(const struct stripe *stripe, unsigned i, enum outlook outlook,
               struct block_record *blocks);
