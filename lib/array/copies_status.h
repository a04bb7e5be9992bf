/* What the label says of the copies of the ends. Nothing here waits. */
#pragma once

#include "array/state.h"

/* Whether the configuration asks for them. */
bool copies_are_wanted(const struct array *array);
/* Whether a home is known to have a copy of that block. False is not sure. */
bool copies_cover(const struct array *array, unsigned column, uint64_t row);
/* For status. JSON null for an array that is striped, or has no label. */
json_t *copies_json(const struct array *array);
