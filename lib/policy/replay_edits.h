/*
 * A data member may have been written to directly between a crash and the replay, as by a mount or
 * a check of its filesystem. So where the replay is to write a block that holds neither its old
 * bytes nor any that the journal gives it, those are saved first. A member that is known to have
 * been edited is left as it is. Loop thread only.
 */
#pragma once

#include "journal/versions.h"
#include "membership/array.h"

/* After all have been noted, and before any is replayed. `edited` is by member. Waits. -1 if the
 * array is suspended. */
int edits_save(struct replay_edits *edits, struct array *array, const bool *edited);
