#include "daemon/report/counters.h"

#include "daemon/text/text.h"
#include "engine/seat.h"

json_t *histogram_json(const struct histogram *histogram)
{
    json_t *buckets = json_array();
    uint64_t count = 0;

    for (unsigned bucket = 0; bucket < HISTOGRAM_BOUNDS; bucket++) {
        count += histogram->counts[bucket];
        json_array_append_new(buckets, json_pack("[fI]", (double)histogram_bound(bucket) / SECOND,
                                                 (json_int_t)count));
    }
    count += histogram->counts[HISTOGRAM_BOUNDS];
    return json_pack("{sI sf so}", "count", (json_int_t)count, "seconds",
                     (double)histogram->nanoseconds / SECOND, "buckets", buckets);
}

json_t *compute_stats(const struct compute *compute)
{
    json_t *engines = json_array();

    for (unsigned i = 0; i < compute->count; i++) {
        const struct seat *seat = &compute->seats[i];

        json_array_append_new(
            engines,
            json_pack("{ss so ss sI ss so sI sI sI si so s{sf sf}}", "id", seat->engine->id, "name",
                      text_json(seat->engine->name), "kind", engine_kind_name(seat->engine->kind),
                      "bytes", (json_int_t)seat->bytes, "state", seat->dropped ? "dropped" : "ok",
                      "cause", seat->dropped ? text_json(seat->cause) : json_null(), "errors",
                      (json_int_t)seat->errors, "checked_bytes", (json_int_t)seat->checked_bytes,
                      "memory_bytes", (json_int_t)seat->engine->memory_bytes, "hung_batches",
                      (int)seat->hung, "latency", histogram_json(&seat->latency), "stage_seconds",
                      "compute", (double)seat->pace.busy / SECOND, "check",
                      (double)seat->check_time / SECOND));
    }
    return engines;
}
