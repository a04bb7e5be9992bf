#include "engine/trace.h"

void trace_add(struct trace *trace, struct trace_span span)
{
    if (trace && trace->count < TRACE_SPANS)
        trace->spans[trace->count++] = span;
    else if (trace)
        trace->cut = true;
}
