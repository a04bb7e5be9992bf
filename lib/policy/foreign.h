/*
 * Whether anyone but the volume has written to a data member. The kernel counts the sectors that
 * are written to a block device, and the volume counts its own. Loop thread only.
 */
#pragma once

#include "policy/policy.h"

enum foreign {
    EVIDENCE_NONE, /* as always for a file, which is locked instead */
    EVIDENCE_WEAK, /* someone may have written */
    EVIDENCE_SURE,
};

/* Waits. */
struct write_count foreign_count(struct array *array, const struct member *member);
/* Of writes since the member's `verified` count. Waits. */
enum foreign foreign_evidence(struct array *array, const struct member *member);
