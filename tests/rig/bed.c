#include "tests/rig/bed.h"

#include "daemon/report/advice_words.h"
#include "daemon/report/array_json.h"
#include "runtime/log.h"
#include "runtime/util.h"
#include "supervisor/supervisor.h"
#include "tests/rig/oracle.h"
#include "tests/rig/region.h"

#include <stdio.h>
#include <xxhash.h>

#define METADATA_BYTES (4 * MIB)
#define LONGEST_JOB (3600 * SECOND)

struct launch {
    struct bed *bed;
    void (*main)(struct bed *bed, void *arg);
    void *arg;
};

static void launch(void *arg)
{
    struct launch *what = arg;

    what->main(what->bed, what->arg);
}

static void count_dropped(void *arg, const char *engine, const char *cause)
{
    struct bed *bed = arg;

    require(*engine && *cause, "an engine was dropped without a name or a cause");
    bed->engines_dropped++;
}

void bed_run(uint64_t seed, bool real_time, void (*main)(struct bed *bed, void *arg), void *arg)
{
    struct bed *bed = NEW(struct bed, 1);

    bed->sim = sim_new(seed, real_time);
    bed->disks = disks_new(bed->sim);
    bed->metadata = region_take(METADATA_BYTES);
    bed->options = (struct compute_options){
        .timeout = real_time ? 300 * SECOND : BED_TIMEOUT, .dropped = count_dropped, .arg = bed};
    bed->slot_rows = 4;
    bed->slots = 3;
    loop_run(bed->sim->loop, launch, &(struct launch){bed, main, arg});
    for (unsigned c = 0; c < MAX_COLUMNS; c++)
        free(bed->spec.path[c]);
    for (unsigned r = 0; r < MAX_PARITY; r++) {
        free(bed->spec.meta[r]);
        free(bed->spec.meta_copy[r]);
    }
    for (unsigned n = 0; n < bed->rekeys; n++)
        free(bed->past_paths[n]);
    region_give(bed->metadata, METADATA_BYTES);
    disks_free(bed->disks);
    sim_free(bed->sim);
    free(bed);
}

void bed_set_path(char **path, const char *folder, const char *role, unsigned index)
{
    free(*path);
    if (asprintf(path, "%s/%s%u", folder, role, index + 1) < 0)
        abort();
}

void bed_shape(struct bed *bed, unsigned k, unsigned m, uint32_t block_size)
{
    bed->spec = (struct array_spec){
        .name = "bed", .k = k, .m = m, .block_size = block_size, .max_change = 50};
    for (unsigned c = 0; c < k + m; c++)
        bed_set_path(&bed->spec.path[c], "/srv", c < k ? "data" : "parity", c < k ? c : c - k);
}

const char *bed_name(const struct bed *bed, unsigned column)
{
    return strrchr(bed->spec.path[column], '/') + 1;
}

struct medium *bed_medium(const struct bed *bed, unsigned column)
{
    return disks_find(bed->disks, bed->spec.path[column]);
}

unsigned bed_valid_labels(const struct bed *bed, unsigned column)
{
    const struct medium *metadev =
        disks_find(bed->disks, bed->spec.meta[column - bed->spec.k] ?: bed->spec.path[column]);
    unsigned valid = 0;

    for (unsigned copy = 0; metadev && copy < 2; copy++) {
        struct label *label = oracle_label(metadev, copy);

        valid += label != NULL;
        free(label);
    }
    return valid;
}

struct array_spec bed_configured(const struct bed *bed)
{
    struct array_spec spec = bed->spec;

    if (bed->new_path)
        spec.path[bed->rekeyed] = bed->new_path;
    return spec;
}

static void reload(struct bed *bed)
{
    struct array_spec spec = bed_configured(bed);
    struct error error;

    require(!supervisor_respecify(bed->array, &spec, false, &error), "no reload: %s", error.text);
}

const char *bed_rekey(struct bed *bed, unsigned column)
{
    require(!bed->new_path && bed->rekeys < BED_MOST_REKEYS, "too many new paths");
    if (asprintf(&bed->new_path, "%s.%u/%s", bed->spec.path[column], bed->rekeys,
                 bed_name(bed, column)) < 0)
        abort();
    trace(TRACE_STEPS, "the key of %s names %s", bed->spec.path[column], bed->new_path);
    bed->rekeyed = column;
    reload(bed);
    return bed->new_path;
}

bool bed_uses_new_path(const struct bed *bed, struct reply status)
{
    return bed->new_path && json_is_string(json_object_get(status.json, "uuid")) &&
           strcmp(json_string_value(reply_member(status, bed->rekeyed, "path")), bed->new_path) ==
               0;
}

void bed_keep_new_path(struct bed *bed)
{
    trace(TRACE_STEPS, "the member is at %s", bed->new_path);
    bed->past_paths[bed->rekeys++] = bed->spec.path[bed->rekeyed];
    bed->spec.path[bed->rekeyed] = bed->new_path;
    bed->new_path = NULL;
}

void bed_drop_new_path(struct bed *bed)
{
    trace(TRACE_STEPS, "the key names %s again", bed->spec.path[bed->rekeyed]);
    bed->past_paths[bed->rekeys++] = bed->new_path;
    bed->new_path = NULL;
    if (bed->array)
        reload(bed);
}

void bed_drop_unnoted_path(struct bed *bed)
{
    struct array_spec spec = bed_configured(bed);
    struct label *newest = NULL;

    for (unsigned c = 0; bed->new_path && c < bed->spec.k + bed->spec.m + bed->spec.spares; c++) {
        const char *meta = c - bed->spec.k < bed->spec.m ? bed->spec.meta[c - bed->spec.k] : NULL;
        const struct medium *metadev = disks_find(bed->disks, meta ?: spec.path[c]);

        for (unsigned copy = 0; metadev && copy < 2; copy++) {
            struct label *label = oracle_label(metadev, copy);
            bool leads =
                label && label->self != SELF_SPARE && (!newest || label_newer(label, newest));

            free(leads ? newest : label);
            newest = leads ? label : newest;
        }
    }

    bool noted = !bed->new_path;

    for (unsigned c = 0; newest && c < newest->k + newest->m; c++)
        noted |= newest->entries[c].half_copy.path_sum ==
                     (XXH3_64bits(bed->new_path, strlen(bed->new_path)) | 1) ||
                 strcmp(newest->entries[c].path, bed->new_path) == 0;
    free(newest);
    if (!noted)
        bed_drop_new_path(bed);
}

static struct compute *open_engines(struct bed *bed, struct pool *pool)
{
    size_t slot_bytes =
        (size_t)MAX(bed->slot_rows * (bed->spec.k + 2 * bed->spec.m), bed->least_slot_columns) *
        bed->spec.block_size;
    struct engine *engines[] = {&bed->cpu.engine, &bed->device.engine};
    struct error error;

    if (!bed->sim->host.idle) {
        struct compute *compute = compute_open(bed->sim->loop, pool, &bed->options, &error);

        require(compute, "%s", error.text);
        return compute;
    }
    sim_engine_init(&bed->cpu, bed->sim, ENGINE_CPU, slot_bytes, bed->slots);
    if (bed->with_device)
        sim_engine_init(&bed->device, bed->sim, ENGINE_GPU, slot_bytes, bed->slots);
    return compute_new(bed->sim->loop, pool, &bed->options, engines, 1 + bed->with_device);
}

static void log_event(void *arg, enum event event, const char *array, const char *member,
                      const struct error *message)
{
    struct error spelled = *message;

    (void)arg, (void)event, (void)member;
    error_spell_out(&spelled);
    require(spelled.text[0] && !strchr(spelled.text, '{'), "an event has no words: %s",
            spelled.text);
    log_line(LOG_WARNING, "%s: %s", array, spelled.text);
}

void bed_boot(struct bed *bed)
{
    struct pool *pool = pool_new(bed->sim->loop);

    bed->env = (struct array_env){
        .io = {bed->sim->loop,
               {null_driver_new(bed->sim->loop), &bed->disks->driver},
               pool,
               bed->options.timeout},
        .metadata = pool_add_arena(pool, bed->metadata, METADATA_BYTES),
        .compute = open_engines(bed, pool),
        .tuning = bed->tuning,
        .event = log_event,
    };

    struct array_spec spec = bed_configured(bed);

    bed->array = supervisor_new(&bed->env, &spec);
}

void bed_stop_array(struct bed *bed)
{
    if (bed->array)
        supervisor_free(bed->array);
    bed->array = NULL;
}

void bed_shut_down(struct bed *bed)
{
    bed_stop_array(bed);
    sim_engine_wake(&bed->device);
    disks_restart(bed->disks);
    require(arena_take(bed->env.metadata, METADATA_BYTES), "a metadata page is still held");
    require(compute_free(bed->env.compute), "an engine still holds a work");
    bed->env.io.drivers[0]->free(bed->env.io.drivers[0]);
    pool_free(bed->env.io.pool);
}

struct job *bed_start_job(struct bed *bed, const struct job_request *request)
{
    struct error error;
    struct job *job = job_start(bed->array, request, &error);

    require(job, "a job would not start: %s", error.text);
    return job;
}

struct reply bed_finish_job(struct bed *bed, struct job *job)
{
    struct reply reply = {0};

    require(job_wait(job, loop_now(bed->sim->loop) + LONGEST_JOB), "stuck: a job does not end");
    reply.json = job_json(job, &reply.outcome);
    job_release(job);
    if (tracing(TRACE_STEPS))
        trace(TRACE_STEPS, "    %s", reply_text(reply));
    return reply;
}

struct reply bed_job(struct bed *bed, const struct job_request *request)
{
    return bed_finish_job(bed, bed_start_job(bed, request));
}

struct reply bed_status(struct bed *bed)
{
    struct reply reply = {0};

    reply.json = status_json(bed->array, LONGEST_JOB, &reply.outcome);
    return reply;
}

const char *reply_text(struct reply reply)
{
    static char text[16384];
    char *json = json_dumps(reply.json, JSON_COMPACT | JSON_REAL_PRECISION(3));

    snprintf(text, sizeof text, "exit %d %s", reply.outcome, json);
    free(json);
    return text;
}

json_t *reply_member(struct reply status, unsigned column, const char *key)
{
    return json_object_get(json_array_get(json_object_get(status.json, "members"), column), key);
}
