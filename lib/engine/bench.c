/* Measures one engine: the first device that the options choose, or else the CPU. */
#include "base/text.h"
#include "base/util.h"
#include "engine/cpu.h"
#include "engine/drill.h"
#include "engine/link.h"
#include "engine/opencl.h"
#include "engine/report.h"
#include "engine/selftest.h"

#define MAX_DURATION (600 * SECOND)
#define TIMELINE_WORKS 8

struct bench {
    struct compute_options options;
    struct bench_options plan;
    const struct device_info *device; /* NULL for the CPU */
    struct error *error;
    bool dropped;
};

/* A compute with nothing in common with any other, over the engine to be measured. */
struct stand {
    struct bench *bench;
    struct engine *engines[2];
    unsigned count;
    struct pool *pool;
    struct drill drill;
};

static void note_dropped(void *arg, const char *engine, const char *cause)
{
    struct bench *bench = arg;

    bench->dropped = true;
    error_fail(bench->error, "bench: engine %s was dropped: %s", engine, cause);
}

static void stand_compute(void *arg)
{
    struct stand *stand = arg;

    stand->drill.compute = compute_new(stand->drill.loop, stand->pool, &stand->bench->options,
                                       stand->engines, stand->count);
}

static int open_engines(struct stand *stand, struct trace *trace)
{
    struct bench *bench = stand->bench;
    size_t memory = bench->options.memory;
    struct engine *device = NULL;

    if (bench->device) {
        device = opencl_engine_new(stand->drill.loop, bench->device,
                                   device_share(&bench->options, 1), 0, trace, bench->error);
        if (!device)
            return -1;
        memory -= device->memory_bytes;
    }
    stand->engines[0] = cpu_engine_new(stand->drill.loop, memory, bench->error);
    stand->engines[1] = device;
    stand->count = device ? 2 : 1;
    if (!stand->engines[0] && device)
        device->free(device);
    return stand->engines[0] ? 0 : -1;
}

static int stand_open(struct stand *stand, struct bench *bench, struct trace *trace)
{
    const struct bench_options *plan = &bench->plan;

    *stand = (struct stand){
        .bench = bench,
        .drill = {.loop = loop_new(NULL),
                  .k = plan->k,
                  .m = plan->m,
                  .block_size = plan->block_size},
    };
    if (open_engines(stand, trace) < 0) {
        loop_free(stand->drill.loop);
        return -1;
    }
    stand->pool = pool_new(stand->drill.loop);
    loop_run(stand->drill.loop, stand_compute, stand);
    return 0;
}

/* False if a hung device keeps the stand, and any trace, for good. */
static bool stand_close(struct stand *stand)
{
    if (!compute_free(stand->drill.compute))
        return false;
    pool_free(stand->pool);
    loop_free(stand->drill.loop);
    return true;
}

static int stand_run(struct stand *stand, unsigned depth, int64_t duration)
{
    const struct engine *engine = stand->engines[stand->count - 1];
    struct drill *drill = &stand->drill;
    size_t row_bytes = (drill->k + drill->m) * drill->block_size;
    size_t slot_bytes = MAX(engine->slot_bytes, row_bytes);

    if (row_bytes > engine->memory_bytes)
        return error_fail(stand->bench->error,
                          "bench %u+%u: a row needs %zu bytes, but engine %s has %zu; raise the "
                          "memory setting",
                          drill->k, drill->m, row_bytes, engine->name, engine->memory_bytes);
    drill->depth = MIN(MIN(depth, engine->slots), engine->memory_bytes / slot_bytes);
    drill->duration = duration;
    fill_with_noise(engine->memory, round_down(drill->depth * slot_bytes, PAGE_BYTES), depth);
    return drill_run(drill, stand->bench->error) < 0 || stand->bench->dropped ? -1 : 0;
}

static int measure_pipeline(struct bench *bench, struct drill *full, json_t *result)
{
    struct stand stand;

    if (stand_open(&stand, bench, NULL) < 0)
        return -1;

    int status = stand_run(&stand, UINT32_MAX, bench->plan.duration);

    *full = stand.drill;
    if (status == 0)
        status = stand_run(&stand, 1, bench->plan.duration / 2);
    json_object_update_new(
        result, json_pack("{si sI sf sf sf sb}", "slots", (int)full->depth, "batch_bytes",
                          (json_int_t)full->k * full->rows * (json_int_t)full->block_size, "rate",
                          full->rate, "one_slot_rate", stand.drill.rate, "host_cores", full->cores,
                          "checked", status == 0));
    stand_close(&stand);
    return status;
}

static int measure_link(const struct bench *bench, const struct drill *full, json_t *result)
{
    size_t column_bytes = full->rows * full->block_size;
    struct link_load load = {
        .up_bytes = full->k * column_bytes,
        .down_bytes = full->m * column_bytes,
        .batches = full->depth,
        .duration = bench->plan.duration,
    };
    double rate = link_rate(bench->device, &load, bench->error);

    if (rate < 0)
        return -1;
    json_object_set_new(result, "link_rate", json_real(rate));
    json_object_set_new(result, "link_ratio", json_real(full->rate / rate));
    return 0;
}

static json_t *span(const struct timing *timing, enum stage stage, cl_ulong origin)
{
    return json_pack("[ff]", (double)(int64_t)(timing->start[stage] - origin) / 1000,
                     (double)(int64_t)(timing->end[stage] - origin) / 1000);
}

static bool uploads_during_kernel(const struct timing *later, const struct timing *timing)
{
    return later->start[STAGE_UPLOAD] < timing->end[STAGE_KERNEL] &&
           later->end[STAGE_UPLOAD] > timing->start[STAGE_KERNEL];
}

/* Shows the oldest works that the trace still holds: the latest ran while the pipeline emptied. */
static void report_trace(const struct trace *trace, size_t batch_bytes, json_t *result)
{
    unsigned first = trace->count - MIN(trace->count, TRACE_WORKS);
    unsigned count = MIN(trace->count, TIMELINE_WORKS), overlapped = 0;
    cl_ulong origin = trace->works[first % TRACE_WORKS].start[STAGE_UPLOAD], kernel_time = 0;
    json_t *timeline = json_array();

    for (unsigned n = first; n < first + count; n++) {
        const struct timing *timing = &trace->works[n % TRACE_WORKS];

        json_array_append_new(timeline,
                              json_pack("{si so so so}", "batch", (int)(n - first), "upload",
                                        span(timing, STAGE_UPLOAD, origin), "kernel",
                                        span(timing, STAGE_KERNEL, origin), "download",
                                        span(timing, STAGE_DOWNLOAD, origin)));
        kernel_time += timing->end[STAGE_KERNEL] - timing->start[STAGE_KERNEL];
        overlapped += n + 1 < trace->count &&
                      uploads_during_kernel(&trace->works[(n + 1) % TRACE_WORKS], timing);
    }
    json_object_set_new(
        result, "kernel_rate",
        json_real((double)(count * batch_bytes) * SECOND / (double)MAX(kernel_time, 1)));
    json_object_set_new(result, "overlapped", json_integer(overlapped));
    json_object_set_new(result, "timeline", timeline);
}

/* A run of its own, because timestamps may slow the device. */
static int measure_overlap(struct bench *bench, json_t *result)
{
    struct trace *trace = NEW(struct trace, 1);
    struct stand stand;

    if (stand_open(&stand, bench, trace) < 0) {
        free(trace);
        return -1;
    }

    int status = stand_run(&stand, UINT32_MAX, bench->plan.duration / 4);

    if (status == 0)
        report_trace(trace, stand.drill.block_size * stand.drill.rows * stand.drill.k, result);
    if (stand_close(&stand))
        free(trace);
    return status;
}

static int measure(struct bench *bench, unsigned k, unsigned m, json_t *results)
{
    json_t *result = json_pack("{si si sn sn sn sn sn}", "data", (int)k, "parity", (int)m,
                               "link_rate", "link_ratio", "kernel_rate", "overlapped", "timeline");
    struct drill full;

    json_array_append_new(results, result);
    bench->plan.k = k;
    bench->plan.m = m;
    if (measure_pipeline(bench, &full, result) < 0)
        return -1;
    if (!bench->device)
        return 0;
    return measure_link(bench, &full, result) < 0 ? -1 : measure_overlap(bench, result);
}

static int settle_plan(struct bench_options *plan, struct error *error)
{
    plan->block_size = plan->block_size ? plan->block_size : 64 * KIB;
    plan->duration = plan->duration ? plan->duration : SECOND;
    if ((plan->k || plan->m) && !matrix_size_valid(plan->k, plan->m))
        return error_set(error, OUTCOME_USAGE, "bench: data must be 1 to %d, and parity 1 to %d",
                         MAX_DATA, MAX_PARITY);
    if (!work_block_size_valid(plan->block_size))
        return error_set(error, OUTCOME_USAGE,
                         "bench: the block size must be a power of two from 4K to 1M");
    if (plan->duration < 0 || plan->duration > MAX_DURATION)
        return error_set(error, OUTCOME_USAGE, "bench: a measurement lasts 10 minutes at most");
    return 0;
}

/* Figures from the CPU must not pass for those of a device that was asked for. */
static int choose_device(struct bench *bench, struct device_list *list)
{
    const struct compute_options *options = &bench->options;

    if (options->choice == CHOOSE_CPU)
        return 0;
    platform_list(list);
    for (unsigned i = 0; i < list->count && !bench->device; i++)
        if (platform_chosen(options, &list->devices[i]))
            bench->device = &list->devices[i];
    if (!bench->device && options->choice != CHOOSE_AUTO)
        return error_fail(bench->error, "bench: %s; see `gpuraid devices`",
                          platform_why_none(options, list));
    return 0;
}

json_t *bench_report(const struct compute_options *options, const struct bench_options *plan,
                     struct error *error)
{
    static const unsigned usual[][2] = {{8, 2}, {10, 4}, {32, 8}};
    struct bench bench = {.options = *options, .plan = *plan, .error = error};
    struct device_list list;
    int status = 0;

    bench.options.dropped = note_dropped;
    bench.options.arg = &bench;
    if (settle_plan(&bench.plan, error) < 0 || choose_device(&bench, &list) < 0)
        return NULL;

    json_t *results = json_array();

    if (plan->k)
        status = measure(&bench, plan->k, plan->m, results);
    for (size_t i = 0; !plan->k && i < COUNT_OF(usual) && status == 0; i++)
        status = measure(&bench, usual[i][0], usual[i][1], results);
    if (status < 0) {
        json_decref(results);
        return NULL;
    }
    return json_pack("{so ss sI ss so}", "device",
                     text_json(bench.device ? bench.device->name : "cpu"), "kind",
                     engine_kind_name(bench.device ? bench.device->kind : ENGINE_CPU), "block_size",
                     (json_int_t)bench.plan.block_size, "verify",
                     options->verify_all ? "all" : "sample", "results", results);
}
