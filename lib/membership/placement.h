/* Whether a label that was found at the end of a disk is that disk's own. Loop thread only. */
#pragma once

#include "format/label.h"
#include "membership/env.h"

enum placement {
    PLACEMENT_HERE,
    PLACEMENT_ELSEWHERE,   /* it was written through a device with another start */
    PLACEMENT_REFORMATTED, /* something else has been put on the disk since */
    PLACEMENT_UNPROVEN,    /* it does not say where it lies, and no record shows it */
};

/* Puts the size of a metadata device in its entry, which says where its second label lies. On a
 * spare, that is the first entry. */
void placement_note(struct label *label, unsigned self, const struct disk *metadev);
/* That size, of the device that the label was read from; or 0 if it has none. */
uint64_t placement_noted_size(const struct label *label);
/* For a label from the end of a disk that has none at its start. Waits. */
enum placement placement_judge(struct array_env *env, struct disk *disk, const struct label *label);
/* Why the label does not count, to follow the name of the disk. Not for PLACEMENT_HERE. */
const char *placement_cause(enum placement placement);
