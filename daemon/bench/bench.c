#include "daemon/bench/bench.h"

#include "daemon/bench/drill.h"
#include "daemon/bench/kernel_rates.h"
#include "daemon/bench/link.h"
#include "daemon/report/trace_json.h"
#include "daemon/text/text.h"

#define MAX_DURATION (600 * SECOND)
#define TIMELINE_WORKS 8
#define MAX_GEOMETRIES 3

struct geometry {
    unsigned k, m;
    struct drill alone; /* encoding at full depth */
    json_t *result;
};

struct bench {
    struct compute_options options;
    struct bench_options plan;
    const struct device_info *device; /* NULL for the CPU */
    bool has_company;                 /* the options choose other engines too */
    struct geometry geometries[MAX_GEOMETRIES];
    unsigned count;
    json_t *report;
    struct error *error;
};

static struct drill drill_of(const struct bench *bench, const struct geometry *geometry)
{
    return (struct drill){.k = geometry->k,
                          .m = geometry->m,
                          .block_size = bench->plan.block_size,
                          .duration = bench->plan.duration};
}

static json_t *microseconds(struct interval time, int64_t origin)
{
    return json_pack("[ff]", (double)(time.start - origin) / 1000,
                     (double)(MAX(time.end, time.start) - origin) / 1000);
}

/* Of some batches in the middle of the trace, where the pipeline is full. */
static void report_overlap(const struct trace *trace, size_t batch_bytes, json_t *result)
{
    struct interval times[TIMELINE_WORKS + 1][STAGES] = {0};
    unsigned batches = trace->spans[trace->count - 1].batch + 1, overlapped = 0;
    unsigned count = MIN(batches, TIMELINE_WORKS), first = (batches - count) / 2;
    json_t *timeline = json_array();
    int64_t kernel_time = 0;

    for (const struct trace_span *span = trace->spans; span < trace->spans + trace->count; span++)
        if (span->track <= TRACK_DOWNLOAD && span->batch - first <= count)
            times[span->batch - first][span->track] = span->time;

    int64_t origin = times[0][STAGE_UPLOAD].start ?: times[0][STAGE_KERNEL].start;

    for (unsigned n = 0; n < count; n++) {
        const struct interval *time = times[n], *next_upload = &times[n + 1][STAGE_UPLOAD];

        json_array_append_new(
            timeline, json_pack("{si so so so}", "batch", (int)n, "upload",
                                time[STAGE_UPLOAD].end ? microseconds(time[STAGE_UPLOAD], origin)
                                                       : json_null(),
                                "kernel", microseconds(time[STAGE_KERNEL], origin), "download",
                                microseconds(time[STAGE_DOWNLOAD], origin)));
        kernel_time += time[STAGE_KERNEL].end - time[STAGE_KERNEL].start;
        overlapped += next_upload->start < time[STAGE_KERNEL].end &&
                      next_upload->end > time[STAGE_KERNEL].start;
    }
    json_object_update_new(
        result, json_pack("{sf si so}", "kernel_rate",
                          (double)(count * batch_bytes) * SECOND / (double)MAX(kernel_time, 1),
                          "overlapped", (int)overlapped, "timeline", timeline));
}

/* A run of its own, because timestamps may slow a device. */
static int measure_traced(struct bench *bench, struct stand *stand, const struct geometry *geometry,
                          bool for_overlap, bool for_report)
{
    struct drill drill = drill_of(bench, geometry);

    for_report &= bench->plan.traced && geometry == bench->geometries;
    if (!for_overlap && !for_report)
        return 0;
    drill.duration /= 4;
    drill.trace = NEW(struct trace, 1);

    int status = drill_run(stand, &drill);

    if (!status && for_overlap)
        report_overlap(drill.trace, drill.block_size * drill.rows * drill.k, geometry->result);
    if (!status && for_report)
        json_object_set_new(bench->report, "trace", trace_json(drill.trace));
    free(drill.trace);
    return status;
}

static int measure_alone(struct bench *bench, struct stand *stand, struct geometry *geometry)
{
    struct drill *full = &geometry->alone, decode, single;

    *full = decode = single = drill_of(bench, geometry);
    decode.decodes = true;
    single.depth = 1;
    single.duration /= 2;
    if (drill_run(stand, full) || drill_run(stand, &single) ||
        measure_traced(bench, stand, geometry, bench->device, !bench->has_company) ||
        drill_run(stand, &decode))
        return -1;
    json_object_update_new(
        geometry->result,
        json_pack("{si sI sf sf sf sf sb}", "slots", (int)full->depth, "batch_bytes",
                  (json_int_t)full->k * full->rows * (json_int_t)full->block_size, "rate",
                  full->rate, "decode_rate", decode.rate, "one_slot_rate", single.rate,
                  "host_cores", full->cores, "checked", true));
    return 0;
}

static int measure_together(struct bench *bench, struct stand *stand, struct geometry *geometry)
{
    struct drill encode = drill_of(bench, geometry), decode = encode;

    decode.decodes = true;
    if (drill_run(stand, &encode) || measure_traced(bench, stand, geometry, false, true) ||
        drill_run(stand, &decode))
        return -1;
    json_object_set_new(geometry->result, "together",
                        json_pack("{sf sf sf sf}", "rate", encode.rate, "decode_rate", decode.rate,
                                  "host_cores", encode.cores, "cpu_share", encode.cpu_share));
    return 0;
}

static int on_stand(struct bench *bench, const struct compute_options *options,
                    int (*measure)(struct bench *bench, struct stand *stand,
                                   struct geometry *geometry))
{
    struct stand stand;
    int status = stand_open(&stand, options, bench->error);

    if (status)
        return status;
    for (unsigned i = 0; i < bench->count && !status; i++)
        status = measure(bench, &stand, &bench->geometries[i]);
    stand_close(&stand);
    return status;
}

static int measure_device(const struct bench *bench, const struct geometry *geometry)
{
    const struct drill *full = &geometry->alone;
    size_t column_bytes = full->rows * full->block_size;
    struct link_load load = {
        .up_bytes = full->k * column_bytes,
        .down_bytes = full->m * column_bytes,
        .batches =
            MAX(MIN(full->depth, bench->options.memory / column_bytes / (full->k + full->m)), 1),
        .duration = bench->plan.duration,
    };
    struct kernel_rates kernels = {full->k, full->m, bench->options.memory,
                                   .duration = bench->plan.duration};
    /* The audit sends the data up again, and the parity back up. */
    double uploaded = full->rate * (2 * full->k + full->m) / full->k;
    double link = link_rate(bench->device, &load, bench->error);

    if (link < 0 || kernel_rates_measure(bench->device, &kernels, bench->error))
        return -1;
    json_object_update_new(geometry->result,
                           json_pack("{sf sf sf s{sf sf sf sf}}", "link_rate", link, "link_ratio",
                                     full->rate / link, "link_load", uploaded / link,
                                     "parity_kernel", "general_rate", kernels.general,
                                     "special_rate", kernels.special, "copy_rate", kernels.copy,
                                     "build_seconds", kernels.build_seconds));
    return 0;
}

static int measure(struct bench *bench)
{
    struct compute_options alone = bench->options;

    alone.cpu_helps = false;
    alone.choice = bench->device ? CHOOSE_LISTED : CHOOSE_CPU;
    alone.device_count = bench->device != NULL;
    if (bench->device) {
        alone.devices[0].platform = bench->device->platform_index;
        alone.devices[0].device = bench->device->device_index;
    }
    if (on_stand(bench, &alone, measure_alone))
        return -1;
    for (unsigned i = 0; bench->device && i < bench->count; i++)
        if (measure_device(bench, &bench->geometries[i]))
            return -1;
    return bench->has_company ? on_stand(bench, &bench->options, measure_together) : 0;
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
    for (unsigned i = 0; i < list->count; i++) {
        if (!platform_chosen(options, &list->devices[i]))
            continue;
        bench->has_company = bench->device || options->cpu_helps;
        bench->device = bench->device ?: &list->devices[i];
    }
    if (!bench->device && options->choice != CHOOSE_AUTO)
        return error_fail(bench->error, "bench: %s; see `gpuraid devices`",
                          platform_why_none(options, list));
    return 0;
}

static void add_geometry(struct bench *bench, unsigned k, unsigned m)
{
    json_t *result = json_pack("{si si sn sn sn sn sn sn sn sn}", "data", (int)k, "parity", (int)m,
                               "link_rate", "link_ratio", "link_load", "kernel_rate", "overlapped",
                               "timeline", "parity_kernel", "together");

    json_array_append_new(json_object_get(bench->report, "results"), result);
    bench->geometries[bench->count++] = (struct geometry){k, m, .result = result};
}

json_t *bench_report(const struct compute_options *options, const struct bench_options *plan,
                     struct error *error)
{
    static const unsigned usual[MAX_GEOMETRIES][2] = {{8, 2}, {10, 4}, {32, 8}};
    struct bench bench = {.options = *options, .plan = *plan, .error = error};
    struct device_list list;

    if (settle_plan(&bench.plan, error) < 0 || choose_device(&bench, &list) < 0)
        return NULL;
    bench.report = json_pack("{so ss sI ss s[]}", "device",
                             text_json(bench.device ? bench.device->name : "cpu"), "kind",
                             engine_kind_name(bench.device ? bench.device->kind : ENGINE_CPU),
                             "block_size", (json_int_t)bench.plan.block_size, "verify",
                             options->verify_all ? "all" : "sample", "results");
    if (plan->k)
        add_geometry(&bench, plan->k, plan->m);
    for (size_t i = 0; !plan->k && i < COUNT_OF(usual); i++)
        add_geometry(&bench, usual[i][0], usual[i][1]);
    if (!measure(&bench))
        return bench.report;
    json_decref(bench.report);
    return NULL;
}
