#include "daemon/report/trace_json.h"

#include "daemon/text/text.h"

#include <stdio.h>

/* Spans on one thread of a viewer may not overlap, so a track has as many threads as it needs. */
#define MAX_LEVELS 256

static const char *const track_names[] = {
    [TRACK_UPLOAD] = "upload",   [TRACK_KERNEL] = "kernel", [TRACK_DOWNLOAD] = "download",
    [TRACK_COMPUTE] = "compute", [TRACK_CHECK] = "check",   [TRACK_READ] = "read",
    [TRACK_WRITE] = "write",
};

static const char *owner_id(const struct trace_span *span)
{
    return span->engine ? span->engine->id : "";
}

static int by_track_and_time(const void *left, const void *right)
{
    const struct trace_span *a = left, *b = right;

    return strcmp(owner_id(a), owner_id(b))
               ?: (int)a->track - (int)b->track
                      ?: (a->time.start > b->time.start) - (a->time.start < b->time.start);
}

static void add_name(json_t *events, const char *kind, int process, int thread, const char *name)
{
    json_array_append_new(events,
                          json_pack("{ss ss si si s{so}}", "ph", "M", "name", kind, "pid", process,
                                    "tid", thread, "args", "name", text_json(name)));
}

static void add_process(json_t *events, int process, const struct engine *engine)
{
    char name[sizeof engine->id + sizeof engine->name + 1] = "members";

    if (engine && engine->kind == ENGINE_CPU)
        snprintf(name, sizeof name, "%s", engine->name);
    else if (engine)
        snprintf(name, sizeof name, "%s %s", engine->id, engine->name);
    add_name(events, "process_name", process, 0, name);
}

/* Adds the spans of one track, from `span` on. Returns the first of the next. */
static const struct trace_span *add_track(json_t *events, int process,
                                          const struct trace_span *span,
                                          const struct trace_span *end, int64_t origin)
{
    const struct trace_span *first = span;
    const char *name = track_names[span->track];
    int64_t busy_until[MAX_LEVELS];
    int levels = 0;

    for (; span < end && span->engine == first->engine && span->track == first->track; span++) {
        int level = 0;

        while (level < levels && level < MAX_LEVELS - 1 && busy_until[level] > span->time.start)
            level++;

        int thread = (process * TRACKS + (int)span->track) * MAX_LEVELS + level;

        if (level == levels) {
            add_name(events, "thread_name", process, thread, name);
            levels++;
        }
        busy_until[level] = span->time.end;
        json_array_append_new(events, json_pack("{ss ss si si sf sf s{si}}", "ph", "X", "name",
                                                name, "pid", process, "tid", thread, "ts",
                                                (double)(span->time.start - origin) / 1000, "dur",
                                                (double)(span->time.end - span->time.start) / 1000,
                                                "args", "batch", (int)span->batch));
    }
    return span;
}

json_t *trace_json(struct trace *trace)
{
    const struct trace_span *end = trace->spans + trace->count;
    json_t *events = json_array();
    int64_t origin = NEVER;
    int process = 0;

    qsort(trace->spans, trace->count, sizeof *trace->spans, by_track_and_time);
    for (const struct trace_span *span = trace->spans; span < end; span++)
        origin = MIN(origin, span->time.start);
    for (const struct trace_span *span = trace->spans; span < end;) {
        if (span == trace->spans || span->engine != span[-1].engine)
            add_process(events, ++process, span->engine);
        span = add_track(events, process, span, end, origin);
    }
    return json_pack("{so s{sb}}", "traceEvents", events, "otherData", "cut_short", trace->cut);
}
