/*
 * What the state folder remembers of an array: that it exists, which filesystems hold its files,
 * and which data members have been mounted or are write-protected. That only makes gpuraid more
 * careful: it can say where to look for a label or a former disk, but none is chosen by it, and no
 * block is overwritten for it. These wait. Loop thread only.
 */
#pragma once

#include "membership/array.h"
#include "store/seen_file.h"

/* Tells the array and its members what is remembered, and if it has a label, notes what is new. */
void seen_update(struct array *array);
/* Notes each member's `protection`, even with no label. */
void seen_note_protection(struct array *array);
/* Sets and notes the member's `split_edit`. It is forgotten once nothing there is undecided. */
void seen_note_split_edit(struct array *array, const struct member *member, const char *id);
/* A job has compared every data member with its checksums, so earlier mounts no longer matter. */
void seen_note_compared(struct array *array);
void seen_forget(struct array *array);
/* The paths that the array had when it last had a label. The caller frees them. */
struct sightings *seen_recall_paths(struct array *array);
