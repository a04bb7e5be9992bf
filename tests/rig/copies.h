/* What the model knows of the copies of the ends. */
#pragma once

#include "tests/rig/model.h"

/* Before the first boot: how long the ends are, and how many copies a metadata device has room for.
 */
void copies_choose_shape(struct model *model);
/* Forgets the copies on metadata devices that anything has befallen. */
void copies_reckon(struct model *model);
/* The copies that were there must still be. If status says that all are kept, they must be too. */
void copies_judge(struct model *model, struct reply status);
/* Once every fault is over, and the operator has run a sync. */
void copies_require_all_that_fit(const struct model *model, struct reply status);
