/* Raises an event for each turn for the worse in an array's state. Nothing here waits. */
#pragma once

#include "array/state.h"

/* After the snapshot has been renewed. */
void events_raise(struct array *array);
