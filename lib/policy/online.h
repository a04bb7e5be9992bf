/*
 * The online policy. A wrong block is restored and written back (heal.h), unless it may hold an
 * edit (doubt.h) or its disk only passed for blank (guard.h). Returns as stripe/stripe.h says.
 */
#pragma once

#include "stripe/stripe.h"

/* See mismatch.h. */
int online_resolve(struct stripe *stripe);
int online_record(struct stripe *stripe);

/* Reads the wanted cells, and resolves what is wrong. Each is then good or lacking. */
int online_fetch(struct stripe *stripe);
/* Notes in the records what is lost or still damaged, and what no longer is. */
int online_mark(struct stripe *stripe);
/* Whether the block's record is to say that it may hold an edit. Does not wait. */
bool block_is_undecided(const struct stripe *stripe, unsigned i, unsigned column);
