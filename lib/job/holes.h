/* The rows of a zone in which sparse files hold nothing, and which therefore need no reading. */
#pragma once

#include "membership/array.h"

/* Sets a bit for each row from `first` up to `end` that is a hole, or past the end, in every one of
 * `columns`. Like a read, it tells of the moment at which it was asked. Waits. */
void holes_find(struct array *array, const bool *columns, uint64_t first, uint64_t end,
                struct disk_holes *rows);
