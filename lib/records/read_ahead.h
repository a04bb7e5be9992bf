/* Pages that follow each other lie side by side on each metadata device, so many can be had for the
 * seeks of one. Loop thread only. */
#pragma once

#include "records/records.h"
#include "runtime/ranges.h"

/* The pages that are `needed`, and perhaps some around them that soon will be. Does not wait. */
struct range pages_to_read(struct array *array, struct range needed);
