/*
 * Changing rows: from clients' bytes to new blocks, parity and records. Returns as stripe.h does.
 * Loop thread only.
 */
#pragma once

#include "stripe/stripe.h"

/* A client's write, as far as it concerns one group of rows. */
struct fragment {
    unsigned first_column, end_column; /* of its export */
    uint64_t offset, length;
    const uint8_t *data; /* in the pool, with its blocks page-aligned; NULL for zeros */
    bool done;
    int result; /* -EIO if it covers only part of a block that is lost, or its row has to wait */
    STAILQ_ENTRY(fragment) link;
};

/* Applies the fragments in order. Rows for which `renew` is true get new parity even if none
 * touches them; it may be NULL. A block that parity must cover, and that cannot be had, is given
 * up; but while a member that might help is absent, its row is left as it is. */
int stripe_update(struct stripe *stripe, struct fragment **fragments, unsigned count,
                  const bool *renew);
