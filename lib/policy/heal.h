/* Writing restored blocks back, and reading them again to see that they stayed. As stripe.h. */
#pragma once

#include "stripe/stripe.h"

/*
 * Writes back each cell that is good in memory and wrong on its member. A cell is `healed` only if
 * it reads back right; a member on which one does not is flagged as failing. Bytes of a data member
 * that might be an edit are saved first, and stay if there is no room for them.
 */
int heal_blocks(struct stripe *stripe);
/* Likewise saves the blocks that are `abandoned`. */
int save_lost_blocks(struct stripe *stripe);
/* Raises the alarm for blocks that were wrong though their records knew nothing of it. */
void suspect_members(const struct stripe *stripe);
