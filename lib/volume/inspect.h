/* Looks at the members of a running volume, for those that have gone or come back. Calls wait. */
#pragma once

#include "array/state.h"

/* Fails those that have gone, and describes what is at the paths of the absent. Unless `thorough`,
 * it reads nothing from members that seem as they were. The caller holds the array's lock. */
void inspect_members(struct array *array, bool thorough);
/* Only fails the members whose paths no longer lead to them. It may run beside a job. */
void inspect_paths(struct array *array);
