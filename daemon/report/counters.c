#include "daemon/report/counters.h"

#include "daemon/text/text.h"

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
        const struct instance *instance = &compute->instances[i];

        json_array_append_new(
            engines,
            json_pack(
                "{ss so ss sI ss so sI sI sI si so s{sf sf}}", "id", instance->engine->id, "name",
                text_json(instance->engine->name), "kind", engine_kind_name(instance->engine->kind),
                "bytes", (json_int_t)instance->bytes, "state", instance->dropped ? "dropped" : "ok",
                "cause", instance->dropped ? text_json(instance->cause) : json_null(), "errors",
                (json_int_t)instance->errors, "checked_bytes", (json_int_t)instance->checked_bytes,
                "memory_bytes", (json_int_t)instance->engine->memory_bytes, "hung_batches",
                (int)instance->hung, "latency", histogram_json(&instance->latency), "stage_seconds",
                "compute", (double)instance->pace.busy / SECOND, "check",
                (double)instance->check_time / SECOND));
    }
    return engines;
}
