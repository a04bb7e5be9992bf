#include "daemon/execute.h"

#include "daemon/check.h"
#include "daemon/hook.h"
#include "daemon/lifecycle.h"
#include "daemon/metrics.h"
#include "daemon/nbd/report.h"
#include "daemon/report/advice_words.h"
#include "daemon/report/array_json.h"
#include "daemon/report/counters.h"
#include "daemon/report/devices.h"
#include "daemon/report/examine.h"
#include "daemon/text/fields.h"
#include "daemon/text/text.h"
#include "membership/lease.h"
#include "runtime/aside.h"
#include "runtime/loop.h"
#include "store/saved_store.h"

#include <inttypes.h>
#include <strings.h>

/* How long the daemon's `status` waits for members before it answers from what it knows. */
#define STATUS_PATIENCE (2 * SECOND)

static json_t *reply(json_t *object, enum outcome outcome)
{
    json_object_set_new(object, "exit", json_integer(outcome));
    return object;
}

json_t *error_reply(const struct error *error)
{
    return reply(json_pack("{so}", "error", error_json(error)), error->outcome);
}

static json_t *describe_array(const struct array_config *array)
{
    const struct array_spec *spec = &array->spec;
    bool all_labelled = !layout_of(spec->layout)->bare_data;
    struct listed_path listed[MAX_LISTED_PATHS];
    json_t *paths = json_object();
    json_t *description =
        json_pack("{ss ss si si si sI so}", "name", spec->name, "layout",
                  layout_of(spec->layout)->name, "data", spec->k, "parity", spec->m, "block_size",
                  spec->block_size, "rate_limit", (json_int_t)spec->rate_limit, "paths", paths);

    for (unsigned i = 0, count = config_paths(array, listed); i < count; i++)
        json_object_set_new(paths, listed[i].key, text_json(listed[i].path));
    json_object_update_new(description,
                           json_pack("{sf sf sf}", "lease",
                                     (double)(spec->lease ?: DEFAULT_LEASE) / SECOND, "sync_every",
                                     (double)spec->sync_every / SECOND, "scrub_every",
                                     (double)spec->scrub_every / SECOND));
    json_object_update_new(
        description, all_labelled ? json_pack("{si sf}", "chunk_size", spec->chunk_size,
                                              "spare_delay", (double)spec->spare_delay / SECOND)
                                  : json_pack("{si sb}", "max_change", spec->max_change, "export",
                                              spec->export));
    return description;
}

static json_t *describe_config(const struct config *config)
{
    json_t *arrays = json_array();

    for (unsigned i = 0; i < config->array_count; i++) {
        json_array_append_new(arrays, describe_array(&config->arrays[i]));
        json_object_set_new(json_array_get(arrays, i), "clients",
                            allowed_json(config, &config->arrays[i]));
    }
    return json_pack("{so so so so so? sI sf so}", "file", text_json(config->file), "socket",
                     text_json(config->socket), "nbd", text_json(config->nbd), "nbd_listen",
                     listen_json(config), "tls_psk",
                     config->tls_psk ? text_json(config->tls_psk) : NULL, "memory",
                     (json_int_t)config->memory, "io_timeout",
                     (double)config->compute.timeout / SECOND, "arrays", arrays);
}

static json_t *check_config(struct service *service, struct error *error)
{
    char *file = must(strdup(service->config.file));
    struct config config;
    json_t *result = NULL;

    if (!check_file(&config, file, &service->env, error))
        result = reply(describe_config(&config), OUTCOME_OK);
    config_free(&config);
    free(file);
    return result;
}

struct engine_survey {
    struct compute_options options;
    const struct bench_options *bench; /* NULL: only list the devices */
    struct error *error;
    json_t *report;
};

static void survey_engines(void *arg)
{
    struct engine_survey *scan = arg;

    scan->report = scan->bench ? bench_report(&scan->options, scan->bench, scan->error)
                               : devices_report(&scan->options);
}

static json_t *report_engines(struct service *service, const struct bench_options *bench,
                              struct error *error)
{
    struct engine_survey scan = {service->config.compute, bench, error, NULL};

    if (bench && service->is_daemon) {
        error_fail(error, "bench needs buffers beyond the daemon's `memory`; run `gpuraid bench`");
        return NULL;
    }
    if (run_aside(service->loop, survey_engines, &scan, UNTIMED))
        error_fail(error, "no thread can be made to ask the drivers");
    return scan.report ? reply(scan.report, OUTCOME_OK) : NULL;
}

static json_t *examine_path(struct service *service, const char *path, struct error *error)
{
    if (*path == '/' || !service->is_daemon)
        return array_examine(&service->env, path, error);
    error_set(error, OUTCOME_USAGE, "%s: the daemon needs an absolute path", path);
    return NULL;
}

static json_t *examine(struct service *service, const struct command *command, struct error *error)
{
    json_t *members = json_array();
    json_t *result = json_pack("{so}", "members", members);
    enum outcome outcome = OUTCOME_OK;

    for (unsigned i = 0; i < command->path_count && !service->stopping; i++) {
        json_t *labels = examine_path(service, command->paths[i], error);

        if (!labels) {
            labels = json_pack("{so so}", "path", text_json(command->paths[i]), "error",
                               text_json(error->text));
            json_object_set_new(result, "error", text_json(error->text));
            outcome = outcome_gravest(outcome, error->outcome);
        }
        json_array_append_new(members, labels);
    }
    json_object_set_new(result, "sections", array_sections(members));
    return reply(result, outcome);
}

struct roll_call {
    struct service *service;
    char names[MAX_ARRAYS][MAX_NAME_BYTES + 1];
    json_t *answers[MAX_ARRAYS];
    enum outcome outcome;
};

/* With no daemon, the paths have just been checked. */
static int refuse_overlaps(struct service *service, const char *name, struct error *error)
{
    return service->is_daemon
               ? check_paths_of(&service->config, name, &service->hasty_env.io, error)
               : 0;
}

static void call_array(void *arg, unsigned index)
{
    struct roll_call *call = arg;
    struct supervisor *array = service_array(call->service, call->names[index], NULL);
    int64_t patience = call->service->is_daemon ? STATUS_PATIENCE : UNTIMED;
    enum outcome outcome = OUTCOME_FAILED;

    if (array)
        call->answers[index] = status_json(array, patience, &outcome);
    call->outcome = outcome_gravest(call->outcome, outcome);
    if (array)
        json_object_set_new(call->answers[index], "attached",
                            attached_json(call->service->nbd, call->names[index]));

    struct error overlap;

    if (array && strstr(text_at(call->answers[index], "advice"), "--wipe") &&
        refuse_overlaps(call->service, call->names[index], &overlap))
        json_object_set_new(call->answers[index], "advice", text_json(overlap.text));
}

static json_t *status(struct service *service, const char *name, struct error *error)
{
    struct roll_call call = {.service = service};
    const struct supervisor *only = name ? service_array(service, name, error) : NULL;
    unsigned count = 0;

    if (name && !only)
        return NULL;
    for (unsigned i = 0; i < service->array_count; i++)
        if (!only || service->arrays[i].array == only)
            memcpy(call.names[count++], service->arrays[i].name, sizeof call.names[0]);
    parallel(service->loop, count, call_array, &call);

    json_t *arrays = json_array();

    for (unsigned i = 0; i < count; i++)
        if (call.answers[i])
            json_array_append_new(arrays, call.answers[i]);
    return reply(json_pack("{sb so}", "daemon", service->is_daemon, "arrays", arrays),
                 call.outcome);
}

static json_t *stats(const struct service *service)
{
    json_t *engines = service->env.compute ? compute_stats(service->env.compute) : json_array();
    json_t *arrays = json_array();
    int64_t uptime = (loop_now(service->loop) - service->started) / MILLISECOND;

    for (unsigned i = 0; i < service->array_count; i++)
        json_array_append_new(arrays, stats_json(service->arrays[i].array));
    return reply(json_pack("{sb sf sI so so so so}", "daemon", service->is_daemon, "uptime_seconds",
                           (double)uptime / 1000, "hook_failures", (json_int_t)hook_failures(),
                           "config_checksum", json_sprintf("%016" PRIx64, service->config.checksum),
                           "engines", engines, "arrays", arrays, "tcp",
                           tcp_json(service->nbd, &service->config)),
                 OUTCOME_OK);
}

/* It succeeds whatever the arrays' state, which is in the text. */
static json_t *metrics(struct service *service, struct error *error)
{
    json_t *states = status(service, NULL, error);
    json_t *counters = stats(service);
    json_t *result = json_pack("{so}", "metrics", metrics_text(states, counters));

    json_decref(states);
    json_decref(counters);
    return reply(result, OUTCOME_OK);
}

static json_t *list_saved(struct service *service, const char *name, struct error *error)
{
    if (name && !service_array(service, name, error))
        return NULL;

    struct saved_list list = {0};

    if (saved_store_list(service->env.saver, &list, error))
        return NULL;

    json_t *sets = saved_json(&list, service->env.saver->folder, name);

    free(list.sets);
    return reply(
        json_pack("{so so}", "folder", text_json(service->env.saver->folder), "saved", sets),
        OUTCOME_OK);
}

static json_t *test_event(struct service *service, struct error *error)
{
    if (!service->config.on_event) {
        error_set(error, OUTCOME_USAGE, "%s has no on_event in [daemon]%s", service->config.file,
                  service->is_daemon ? " as the daemon read it; after an edit, run `reload`" : "");
        return NULL;
    }

    /* Made first, since a reload may free the name while the hook runs. */
    json_t *result = json_pack("{so sb}", "on_event", text_json(service->config.on_event), "daemon",
                               service->is_daemon);
    struct hook_call call = {.program = service->config.on_event,
                             .event = "test",
                             .text = "this is a test, sent by gpuraid test-event; nothing is wrong",
                             .time_limit = HOOK_TIME_LIMIT};

    if (!hook_try(service->loop, &call, error))
        return reply(result, OUTCOME_OK);
    json_decref(result);
    return NULL;
}

static struct job *start_job(struct service *service, struct command *command, struct error *error)
{
    enum job_kind kind = command->job.kind;
    bool computes = kind == JOB_SYNC || kind == JOB_DIFF || kind == JOB_SCRUB ||
                    kind == JOB_REBUILD || kind == JOB_REPLACE || kind == JOB_GROW ||
                    kind == JOB_RETIRE || kind == JOB_FAIL || kind == JOB_PUT_BACK;
    struct supervisor *array = service_array(service, command->array, error);
    bool takes_disks = kind == JOB_CREATE || kind == JOB_REBUILD || kind == JOB_REPLACE ||
                       kind == JOB_GROW || kind == JOB_ADD_SPARE;

    if (!array || command_bind(command, array, error) ||
        (takes_disks && refuse_overlaps(service, command->array, error)) ||
        (computes && service_open_engines(service, error)))
        return NULL;
    return job_start(array, &command->job, error);
}

static json_t *run_job(struct service *service, struct command *command, struct error *error)
{
    enum outcome outcome = OUTCOME_OK;

    lock_take(service->loop, &service->changing);

    struct job *job = start_job(service, command, error);

    lock_give(&service->changing);
    if (!job)
        return NULL;
    if (command->background)
        job_wait_accepted(job, NEVER);
    else
        job_wait(job, NEVER);

    json_t *report = job_json(job, &outcome);

    job_release(job);
    return reply(report, outcome);
}

static json_t *control_job(struct service *service, const struct command *command,
                           struct error *error)
{
    struct supervisor *array = service_array(service, command->array, error);

    if (!array || supervisor_control(array, command->control, error))
        return NULL;
    array = service_array(service, command->array, NULL);
    return reply(json_pack("{so so}", "array", text_json(command->array), "job",
                           array ? progress_json(array) : json_null()),
                 OUTCOME_OK);
}

/* NULL on error. */
static json_t *dispatch(struct service *service, struct command *command, struct error *error)
{
    switch (command->verb) {
    case VERB_CHECK_CONFIG:
        return check_config(service, error);
    case VERB_DEVICES:
        return report_engines(service, NULL, error);
    case VERB_BENCH:
        return report_engines(service, &command->bench, error);
    case VERB_EXAMINE:
        return examine(service, command, error);
    case VERB_STATUS:
        return status(service, command->array, error);
    case VERB_STATS:
        return command->as_metrics ? metrics(service, error) : stats(service);
    case VERB_SAVED:
        return list_saved(service, command->array, error);
    case VERB_LOST_FILES:
        error_fail(error, "the daemon may not see the folder; run `gpuraid lost-files`");
        return NULL;
    case VERB_TEST_EVENT:
        return test_event(service, error);
    case VERB_RELOAD:
        return service_reload(service, error)
                   ? NULL
                   : reply(describe_config(&service->config), OUTCOME_OK);
    case VERB_JOB:
        return run_job(service, command, error);
    case VERB_CONTROL:
        return control_job(service, command, error);
    }
    abort();
}

json_t *execute(struct service *service, struct command *command)
{
    struct error error = {OUTCOME_FAILED, .text = "gpuraid is stopping"};

    return (service->stopping ? NULL : dispatch(service, command, &error)) ?: error_reply(&error);
}
