/* The buffers that a codec has handed out: pinned by its device if it can, or else ordinary. */
#pragma once

#include "codec/feeder.h"

struct buffers {
    struct feeder *feeder; /* NULL on the CPU */
    void *tree;            /* for tsearch(), in order of address */
};

/* Page-aligned. NULL if there is no memory. */
void *buffers_add(struct buffers *buffers, size_t bytes);
/* Is this the start of a buffer? */
bool buffers_has(const struct buffers *buffers, const void *memory);
void buffers_remove(struct buffers *buffers, const void *memory);
void buffers_clear(struct buffers *buffers);

/* Does each input lie wholly within some pinned buffer? */
bool buffers_hold_inputs(const struct buffers *buffers, const struct call *call);
