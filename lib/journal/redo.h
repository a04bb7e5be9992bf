/*
 * The redo log of an offline array, which replaces the parity and records of protected rows all at
 * once. It holds one entry: written and flushed on every metadata device, then applied in place and
 * flushed. So either every sound metadata device that took part has the entry, or nothing has been
 * applied. Everything here waits. Loop thread only.
 */
#pragma once

#include "journal/log.h"

/* For log.c. Fibers that wait together share entries. */
int redo_commit(struct array *array, struct row_update *updates, unsigned count);
int redo_checkpoint(struct array *array);
/* Finishes or discards the unretired entry. Absent members must already be out in the labels. */
int redo_recover(struct array *array);

/* Sets the log's `unretired`, and writes nothing. */
void redo_find(struct array *array);
/* Empties the log of a metadata device that is about to join. 0 or -errno. */
int redo_erase(struct array *array, struct disk *metadev);
