/* A stripe request's steps of reading and verifying. Returns as stripe.h says. */
#pragma once

#include "stripe/stripe.h"

/* What else to compute from each row's data, in the same trip to the device. */
enum also {
    ALSO_NOTHING,
    ALSO_PARITY,      /* into the parity cells, which must not be read */
    ALSO_PARITY_SUMS, /* only its checksums, for stripe_check_parity() */
};

/* Makes each unread cell that is `to_read` or `wanted` good or lacking. Where a wanted block is
 * known to be lacking, and k others of its row are read, it is decoded at once. A member that
 * answers nothing is dropped. */
int stripe_read(struct stripe *stripe, enum also also);

/* Its second half: compares the checksums of the cells that have been read with their records. */
int stripe_verify(struct stripe *stripe, enum also also);
