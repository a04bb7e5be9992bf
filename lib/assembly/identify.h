/* Identifies the members without labels, by sampling their blocks against the records. Waits. */
#pragma once

#include "membership/array.h"

/* Sets `identified`, `blank`, `holds`, `rebuilt_rows` and the state of each such member. */
void identify_members(struct array *array);
/* One of them, in a draft, without telling a swap from a copy. */
void identify_member(struct array *array, struct member *member);
/* With no label at any parity path: halts the array if one has strayed to a data path. */
void identify_strays(struct array *array);
/* Refuses, saying which is which, if any member is at another's path. Does not wait. */
int refuse_swaps(const struct array *array, struct error *error);
