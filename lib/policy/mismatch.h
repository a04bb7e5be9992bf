/*
 * What becomes of blocks that stripe_read() has found to differ. There are two policies.
 *
 * Offline (snapshot.h), the user may edit the members between syncs. A file's stamp says whether a
 * difference is an edit. Nothing is written back until a repair or a rebuild asks for it.
 *
 * Online (online.h), the members are ours alone, so a difference is damage, and is repaired at
 * once. The exception is a block that someone else may have written behind our back.
 *
 * Both return as stripe/stripe.h says.
 */
#pragma once

#include "stripe/stripe.h"

struct mismatch_policy {
    /* Restores the wanted blocks, and decides what each difference is. */
    int (*resolve)(struct stripe *stripe);
    /* Notes that in the records, and adds it to the request's counts. */
    int (*record)(struct stripe *stripe);
};

const struct mismatch_policy *mismatch_policy(const struct array *array);
