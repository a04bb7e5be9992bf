/* Raises an event for each turn for the worse in an array's state. Nothing here waits. */
#pragma once

#include "array/state.h"

/* After the snapshot has been renewed. */
void events_raise(struct array *array);
/* The part of that which a job puts off until its end, since a sync is about to take edits in. */
void events_raise_exposures(struct array *array);
