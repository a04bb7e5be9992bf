/* A stripe request's step of computing parity on the CPU. These wait, and cannot fail. */
#pragma once

#include "stripe/stripe.h"

/* Fills the row's parity cells from its data cells as they are, and sets `made` of them all. */
void stripe_encode_row(struct stripe *stripe, unsigned i);
/* Parity that was miscalculated matches its own checksum, so it shows only against the data. In
 * rows whose data is all good, this sets `miscalculated` and `faulty` of such parity cells. */
void stripe_check_parity(struct stripe *stripe);
