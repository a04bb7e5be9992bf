/* An array and its configuration: taking a spec on, and comparing it. Loop thread only. */
#pragma once

#include "array/state.h"

/* Copies it, and makes the disks and members that it lists. Touches none of them. */
void spec_take(struct array *array, const struct array_spec *spec);
/* Frees what spec_take() made. Waits. */
void spec_drop(struct array *array);
/* Whether they differ in no more than limits and intervals. */
bool spec_same_members(const struct array_spec *a, const struct array_spec *b);
/* If the label contradicts the spec, fills in `error` and returns the key to blame. */
const char *spec_contradiction(const struct array_spec *spec, const struct label *label,
                               struct error *error);
