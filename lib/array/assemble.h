/* From paths to members. The caller holds the array's lock. Everything here waits. */
#pragma once

#include "array/state.h"

/* Gives each member its configured disks, and forgets all else. Does not wait. */
void assemble_reset(struct array *array);
/* Finds out anew what is at every path, and locks the parity members. Writes nothing. It leaves the
 * array halted if no job may run. */
void assemble(struct array *array);
/* Closes what is open but not locked, so that an idle array keeps no data member busy. */
void assemble_release(struct array *array);
/* What a killed process wrote can be read, but may not be durable: not even the newer label. So
 * this comes before any write. */
int assemble_make_homes_sound(struct array *array);
/* Before a job's first write: fails the absent parity members, and recovers the log. */
int assemble_begin_writes(struct array *array);
