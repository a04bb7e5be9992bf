/* What the operator is told of write protection, as lists of sentences. Nothing here waits. */
#pragma once

#include "array/state.h"

/* Which members have it and how to lift it, and which should have it and why they have not. */
json_t *protection_notes(const struct array *array);
/* Of an array that is being created: which members will get it. */
json_t *protection_forecast(const struct array *array);
