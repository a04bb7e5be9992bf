/*
 * The label owns an array's shape, and the configuration may list more. `array->listed` is what it
 * lists, and `array->spec` is the part of that which the label has:
 *
 * - Further disks of a striped array are on standby, where they wait.
 * - Further members of an inplace array are left out. A retired one has the empty path.
 *
 * Nothing here waits. Loop thread only.
 */
#pragma once

#include "membership/array.h"

/* That part of a spec that does not contradict the label. It borrows the spec's paths. */
struct array_spec spec_within(const struct array_spec *listed, const struct label *label);
/* The same with all that waits to be taken in. */
struct array_spec spec_grown(const struct array_spec *listed, const struct label *label);

/* Whether the array's members are not those of that label, but can be made so. */
bool array_needs_fitting(const struct array *array, const struct label *label);

/* Whether it is on standby, and is listed to widen the array. */
bool member_waits(const struct array *array, const struct member *member);

static inline bool is_retired(const struct array *array, const struct member *member)
{
    return array->label && is_bare_data(array, member) &&
           entry_of(array, member)->flags & ENTRY_RETIRED;
}

/* A number for each key that can be listed, which does not change as the array grows. */
unsigned key_number(const struct array_spec *spec, unsigned path);
/* The path in `array->listed` of a name such as "data3"; or -1. */
int listed_path_of(const struct array *array, const char *name);
