/*
 * The log, which replaces the parity and records of protected rows all at once. It holds one entry:
 * written and flushed on every home, then applied in place and flushed. So either every sound home
 * that took part has the entry, or nothing has been applied. Everything here waits. Loop thread
 * only.
 */
#pragma once

#include "array/window.h"

/* A row's new state. Owned by the caller of redo_commit(). */
struct update {
    uint64_t row;
    struct block_record *blocks;
    uint8_t *parity; /* parity r is at `parity + r * stride`, in the pool */
    size_t stride;
    bool queued;
    STAILQ_ENTRY(update) link;
};

/* Applies them to the window and the members. Fibers that wait together share entries. */
int redo_commit(struct window *window, struct update *updates, unsigned count);

/* Sets `array->logged`, and writes nothing. */
void redo_find(struct array *array);
/* Finishes or discards `array->logged`. Absent members must already have failed in the labels. */
int redo_recover(struct array *array);
/* Empties the log of a home that is about to join. 0 or -errno. */
int redo_erase(struct array *array, struct disk *home);
