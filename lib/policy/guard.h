/*
 * Keeps writes off a member that only passed for blank, where it turns out to hold something. Such
 * a member is failed, and waits for the operator. If the array cannot do without it, the write gets
 * -EIO instead. Otherwise as stripe.h. `writes` is by row, then column.
 */
#pragma once

#include "stripe/repair.h"

/* For the repair's cells that a rebuild has yet to reach. It drops those of members that fail. */
int guard_repair(struct repair *repair);
/* The same for an update's writes, before their parity is computed. */
int guard_rebuilding(struct stripe *stripe, uint8_t *const *writes);
/* For writes to places that nothing has been written to, after their parity is computed. */
int guard_first_writes(struct stripe *stripe, uint8_t *const *writes);
/* Reads the blocks that first writes would check, and only finds a member that holds something
 * there, or NULL. */
int guard_unwritten(struct stripe *stripe, const struct member **occupied);
/* Writes to a thin layout have been cut short, and what they left would pass for a stranger's
 * bytes. Does not wait. */
void guard_give_up(struct array *array);
