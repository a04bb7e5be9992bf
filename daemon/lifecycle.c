#include "daemon/lifecycle.h"

#include "daemon/check.h"
#include "daemon/report/advice_words.h"
#include "daemon/report/array_json.h"
#include "daemon/socket.h"
#include "runtime/log.h"
#include "runtime/loop.h"
#include "supervisor/status.h"

/* How long a start or a reload waits for arrays whose members are slow to answer. */
#define ADOPTION_PATIENCE (10 * SECOND)

struct adoption {
    struct service *service;
    char name[MAX_NAME_BYTES + 1];
    bool is_new;
};

static void log_state(const char *name, const json_t *status, enum outcome outcome)
{
    const char *problem = json_string_value(json_object_get(status, "error"));

    if (problem)
        log_line(LOG_ERR, "%s", problem);
    else
        log_line(outcome == OUTCOME_OK || outcome == OUTCOME_UNSYNCED ? LOG_INFO : LOG_WARNING,
                 "array %s is %s", name, json_string_value(json_object_get(status, "state")));
}

static void adopt(void *arg)
{
    struct adoption *adoption = arg;
    struct service *service = adoption->service;
    struct supervisor *array = service_array(service, adoption->name, NULL);

    if (array) {
        enum outcome outcome;
        json_t *status = status_json(array, UNTIMED, &outcome);

        log_state(adoption->name, status, outcome);
        json_decref(status);
    }
    array = service_array(service, adoption->name, NULL);
    if (array && adoption->is_new)
        job_resume_interrupted(array);
    else if (array && service->nbd)
        nbd_server_lift(service->nbd, array);
    service->adopting--;
    free(adoption);
}

/* The first look at an array's paths takes their locks, and starts its exports. */
static void start_adoption(struct service *service, const char *name, bool is_new)
{
    struct adoption *adoption = NEW(struct adoption, 1);
    struct supervisor *array = service_array(service, name, NULL);

    if (service->nbd) {
        supervisor_serve(array);
        nbd_server_offer(service->nbd, array);
    }
    adoption->service = service;
    adoption->is_new = is_new;
    snprintf(adoption->name, sizeof adoption->name, "%s", name);
    service->adopting++;
    service_spawn(service, adopt, adoption);
}

static void await_adoptions(struct service *service)
{
    int64_t deadline = loop_now(service->loop) + ADOPTION_PATIENCE;

    while (service->adopting && loop_wait(service->loop, &service->task_ended, deadline))
        ;
}

struct label_scan {
    struct service *service;
    unsigned contradicted;
};

static void scan_labels(void *arg, unsigned index)
{
    struct label_scan *scan = arg;
    const struct config *config = &scan->service->config;
    struct error error;

    if (check_labels(config->file, &config->arrays[index], &scan->service->hasty_env, &error)) {
        log_line(LOG_ERR, "%s", error.text);
        scan->contradicted++;
    }
}

int service_start(struct service *service, struct error *error)
{
    const struct config *config = &service->config;
    struct label_scan scan = {service, 0};
    struct error warning;

    if (load_keys(&service->config, error) || check_paths(config, &service->hasty_env.io, error))
        return -1;
    parallel(service->loop, config->array_count, scan_labels, &scan);
    if (scan.contradicted && scan.contradicted == config->array_count)
        return error_set(error, OUTCOME_USAGE, "%s: no array in it can be served", config->file);
    if (check_hook(config, &warning))
        log_line(LOG_ERR, "%s", warning.text);
    if (config->served_count || config->listen_count || socket_passed(config->nbd) >= 0) {
        service->nbd = nbd_server_new(service->loop, config, error);
        if (!service->nbd)
            return -1;
    }
    if (service_open_engines(service, error))
        return -1;
    for (unsigned i = 0; i < service->array_count; i++)
        start_adoption(service, service->arrays[i].name, true);
    await_adoptions(service);
    if (service->nbd)
        nbd_server_start(service->nbd);
    return 0;
}

static bool listen_alike(const struct config *old, const struct config *new)
{
    bool alike = old->listen_count == new->listen_count;

    for (unsigned i = 0; alike && i < old->listen_count; i++)
        alike = !strcmp(tcp_text(&old->listen[i]).text, tcp_text(&new->listen[i]).text);
    return alike;
}

/* The first [daemon] setting that differs and cannot change while it runs, or NULL. */
static const char *needs_restart(const struct config *old, const struct config *new)
{
    if (strcmp(old->socket, new->socket) != 0)
        return "socket";
    if (strcmp(old->nbd, new->nbd) != 0)
        return "nbd";
    if (!listen_alike(old, new))
        return "nbd_listen";
    if (strcmp(old->state_dir ?: "", new->state_dir ?: "") != 0)
        return "state_dir";
    if (old->compute.cpu_threads != new->compute.cpu_threads)
        return "cpu_threads";
    if (old->compute.cpu_helps != new->compute.cpu_helps ||
        old->compute.choice != new->compute.choice ||
        old->compute.device_count != new->compute.device_count ||
        memcmp(old->compute.devices, new->compute.devices, sizeof old->compute.devices) != 0)
        return "engine";
    if (old->compute.verify_all != new->compute.verify_all)
        return "verify";
    /* The number that `auto` stands for changes with the cores that the daemon may use. */
    if (old->eager_shards != new->eager_shards || (new->eager_shards && old->shards != new->shards))
        return "shards";
    if (old->memory != new->memory)
        return "memory";
    return old->compute.timeout != new->compute.timeout ? "io_timeout" : NULL;
}

static int check_change(struct service *service, const struct config *config, struct error *error)
{
    const char *fixed = needs_restart(&service->config, config);

    if (service->stopping)
        return error_fail(error, "the daemon is stopping");
    if (fixed)
        return error_fail(error, "%s: a change of %s needs a restart of the daemon", config->file,
                          fixed);
    if (config->served_count && !service->env.payloads)
        return error_fail(error,
                          "%s: the first striped or exported array needs a restart of the daemon, "
                          "which then sets memory aside for it",
                          config->file);
    for (unsigned i = 0; i < service->array_count; i++) {
        const struct served_array *served = &service->arrays[i];
        const struct array_config *new = config_array(config, served->name);

        if (!new &&supervisor_status(served->array)->job.kind)
            return error_fail(error, "array %s is gone from %s but runs a job; wait, or cancel it",
                              served->name, config->file);
        if (new &&supervisor_respecify(served->array, &new->spec, true, error))
            return -1;
    }
    return 0;
}

/* Old arrays go first, because a new one may have the same members under another name. */
static void remove_arrays(struct service *service, const struct config *config)
{
    for (unsigned i = service->array_count; i-- > 0;) {
        struct served_array served = service->arrays[i];

        if (config_array(config, served.name))
            continue;
        memmove(&service->arrays[i], &service->arrays[i + 1],
                (--service->array_count - i) * sizeof served);
        service_free_array(service, served.array);
    }
}

static void apply_change(struct service *service, struct config *config)
{
    struct config old = service->config;

    remove_arrays(service, config);
    service_share_caches(service, config);
    for (unsigned i = 0; i < config->array_count; i++) {
        const struct array_spec *spec = &config->arrays[i].spec;
        struct supervisor *array = service_array(service, spec->name, NULL);
        struct error error;

        /* Other paths restart the array. Its clients wait for that, and if the paths turn out to
         * hold another volume, their exports give errors. */
        if (array && service->nbd && is_served(spec))
            nbd_server_hold(service->nbd, array);
        else if (array && service->nbd)
            nbd_server_withdraw(service->nbd, array);
        if (!array)
            service_add_array(service, spec);
        else if (supervisor_respecify(array, spec, false, &error)) {
            error_spell_out(&error);
            log_line(LOG_ERR, "%s", error.text);
        }
        start_adoption(service, spec->name, !array);
    }
    service->config = *config;
    *config = old;
    if (service->nbd)
        nbd_server_revoke(service->nbd);
}

int service_reload(struct service *service, struct error *error)
{
    struct config config;

    /* One at a time, so that an older reading of the file cannot overtake a newer one. */
    lock_take(service->loop, &service->reloading);

    int result = check_file(&config, service->config.file, &service->hasty_env, error);

    if (!result) {
        lock_take(service->loop, &service->changing);
        result = check_change(service, &config, error);
        if (!result)
            apply_change(service, &config);
        lock_give(&service->changing);
    }
    config_free(&config);
    lock_give(&service->reloading);
    if (result) {
        {
            error_spell_out(error);
            log_line(LOG_ERR, "reload refused, and the configuration is as it was: %s",
                     error->text);
        }
        return -1;
    }
    await_adoptions(service);
    log_line(LOG_NOTICE, "reloaded %s", service->config.file);
    return 0;
}
