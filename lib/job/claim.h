/* What `sync --changed` does with blocks that look like damage. Loop thread only. */
#pragma once

#include "job/scan.h"

/* What the operator has said of a data member. */
enum claim {
    CLAIM_NONE,
    CLAIM_PLAIN,         /* that its differences are edits */
    CLAIM_AGAINST_STAMP, /* the same, of a file that shows no trace of a write */
};

/* After a scan that counted the differences of each claimed member as changes. Either has the
 * apparent damage taken in, or leaves it as damage, and says which. `claims` is by column. */
void claims_decide(struct job *job, const enum claim *claims, struct change_scan *scan);
