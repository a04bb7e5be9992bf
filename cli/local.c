#include "cli/local.h"

#include "cli/progress.h"
#include "daemon/check.h"
#include "daemon/execute.h"
#include "daemon/process.h"
#include "daemon/report/array_json.h"
#include "daemon/text/fields.h"
#include "daemon/text/text.h"
#include "runtime/log.h"

#include <poll.h>

struct local {
    struct service *service;
    struct command *command;
    int signals; /* or -1, which leaves them to end the process */
    bool shows_progress;
    json_t *reply;
};

/* The array refuses a geometry that contradicts its labels, but cannot name the line. */
static void locate_mistake(struct local *local)
{
    const struct config *config = &local->service->config;
    const struct array_config *array = config_array(config, local->command->array);
    struct error error;

    if (array && check_labels(config->file, array, &local->service->hasty_env, &error))
        json_object_set_new(local->reply, "error", text_json(error.text));
}

static void work(void *arg)
{
    struct local *local = arg;
    struct service *service = local->service;
    enum verb verb = local->command->verb;
    struct error error;

    if ((verb == VERB_JOB || verb == VERB_STATUS || local->command->as_metrics) &&
        check_paths(&service->config, &service->hasty_env.io, &error))
        local->reply = error_reply(&error);
    else
        local->reply = execute(service, local->command);
    if (verb == VERB_JOB && integer_at(local->reply, "exit") == OUTCOME_USAGE)
        locate_mistake(local);
}

/* Until the reply is there, or a signal comes. */
static void await_work(struct local *local)
{
    struct service *service = local->service;
    struct progress progress = {0};

    while (
        !loop_wait_fd(service->loop, local->signals, POLLIN, &service->task_ended,
                      local->shows_progress ? loop_now(service->loop) + PROGRESS_PERIOD : NEVER) &&
        !local->reply) {
        struct supervisor *array = service_array(service, local->command->array, NULL);

        if (array && progress_is_due(&progress, loop_now(service->loop) - service->started)) {
            json_t *job = progress_json(array);

            progress_show(local->command->array, job);
            json_decref(job);
        }
    }
    progress_end();
}

static void run(void *arg)
{
    struct local *local = arg;
    struct service *service = local->service;

    service_spawn(service, work, local);
    await_work(local);
    if (!local->reply)
        log_line(LOG_NOTICE, "stopping at a checkpoint; the same command goes on from there");
    service_stop(service);
    service_drain(service);
}

int run_locally(struct config *config, struct command *command, bool shows_progress,
                int (*finish)(json_t *reply, void *arg), void *arg)
{
    struct local local = {.command = command, .shows_progress = shows_progress};
    struct error error = {OUTCOME_FAILED, .text = "stopped by a signal"};

    local.signals = command->verb == VERB_JOB ? signals_capture(false) : -1;
    local.service = service_new(config, false, &error);
    if (local.service)
        loop_run(local.service->loop, run, &local);

    int status = finish(local.reply ?: error_reply(&error), arg);

    if (local.service)
        service_free(local.service, status);
    return status;
}
