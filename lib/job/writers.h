/*
 * A file's stamp moves when a write begins, and not at all for most writes through a mapping. So it
 * proves nothing while someone has the file open for writing. Loop thread only.
 */
#pragma once

#include "array/state.h"

/* Asks about a data member that is open only for reading. If it has a writer, its differences are
 * unknown until a stamp is taken with none. Waits. */
void writers_find(struct array *array, struct member *member);
void writers_find_all(struct array *array);
/* Puts the member's stamp in the label in memory. Only after writers_find(). */
void stamp_record(struct array *array, const struct member *member);
