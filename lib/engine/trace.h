/* A timeline of batches on their way through the pipeline. Loop thread only. */
#pragma once

#include "engine/engine.h"

#define TRACE_SPANS 8192 /* the first so many are kept */

/* The first three are `enum stage`. */
enum track {
    TRACK_UPLOAD,
    TRACK_KERNEL,
    TRACK_DOWNLOAD,
    TRACK_COMPUTE,
    TRACK_CHECK,
    TRACK_READ,
    TRACK_WRITE,
    TRACKS,
};

struct trace {
    unsigned batches; /* numbers them */
    unsigned count;
    bool cut;
    struct trace_span {
        const struct engine *engine; /* NULL for the members */
        enum track track;
        unsigned batch;
        struct interval time;
    } spans[TRACE_SPANS];
};

/* Does nothing if `trace` is NULL. */
void trace_add(struct trace *trace, struct trace_span span);
