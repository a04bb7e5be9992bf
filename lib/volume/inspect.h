/* Looks at the members of a running volume, for those that have gone or come back. Calls wait. */
#pragma once

#include "volume/volume.h"

enum depth {
    DEPTH_PATHS,  /* it reads nothing from members that seem as they were */
    DEPTH_LABELS, /* it reads the metadata devices */
    DEPTH_ALL,    /* it also wakes the bare data members */
};

/* Fails those that have gone, and describes what is at the paths of the absent. A data member in
 * service is read only before a job, or if someone else may have written to it, so that it may
 * sleep. The caller holds the array's lock. */
void inspect_members(struct volume *volume, enum depth depth);
/* Only writes to the data members from now on call for a look at them. */
void inspect_note_quiet(struct volume *volume);
/* Only fails the members whose paths no longer lead to them. It may run beside a job. */
void inspect_paths(struct array *array);
