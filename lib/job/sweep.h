/* A pass over a running volume: it locks rows, and gives way to clients. Loop thread only. */
#pragma once

#include "job/pass.h"
#include "volume/update.h"

/* Start from zeros. Set `visit`, and the pass's `job`, `first` and `checkpoint`. */
struct sweep {
    struct pass pass;
    bool unrecorded_too;
    bool marked_only; /* it passes over the zones in which every block is good */
    /* Returns as span.h does. */
    int (*visit)(struct sweep *sweep, struct span *span, struct counts *counts);

    int64_t turn_began;
};

/* Waits. */
int sweep_run(struct sweep *sweep);
/* Adds what the span found wrong, and put right, to the counts. */
void sweep_count(const struct span *span, struct counts *counts);
