/* gpuraidd: starts the service, and serves it until a signal says to stop. */
#include "base/log.h"
#include "daemon/control.h"
#include "daemon/lifecycle.h"
#include "daemon/notify.h"
#include "daemon/process.h"
#include "daemon/socket.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

static const char help[] =
    "Usage: gpuraidd [-c FILE]\n"
    "\n"
    "Serves the arrays of FILE (default " DEFAULT_CONFIG "), which `gpuraid`\n"
    "then controls. Stays in the foreground, and logs to standard error.\n"
    "SIGHUP reads the file again; SIGTERM stops jobs at a checkpoint and exits.\n"
    "\n"
    "  -c FILE      the configuration\n"
    "  --help       this text\n"
    "  --version    the version\n";

struct daemon {
    struct service *service;
    struct listener listener;
    struct control control;
    int signals;
    enum outcome outcome;
};

static enum outcome report(const struct error *error)
{
    log_line(LOG_ERR, "%s", error->text);
    return error->outcome;
}

static void reload(void *service)
{
    struct error logged;

    service_reload(service, &logged);
}

static void await_stop_signal(struct daemon *daemon)
{
    for (;;) {
        loop_wait_fd(daemon->service->loop, daemon->signals, POLLIN, NULL, NEVER);

        int number = signals_next(daemon->signals);

        if (number == SIGHUP)
            service_spawn(daemon->service, reload, daemon->service);
        else if (number)
            return;
    }
}

static void run(void *arg)
{
    struct daemon *daemon = arg;
    struct notifier notifier;
    struct error error;

    if (service_start(daemon->service, &error)) {
        daemon->outcome = report(&error);
        service_stop(daemon->service);
        service_drain(daemon->service);
        return;
    }
    control_start(&daemon->control, daemon->service, daemon->listener.fd);
    log_line(LOG_NOTICE, "ready on %s", daemon->listener.path);
    notify_ready(&notifier, daemon->service);
    await_stop_signal(daemon);
    log_line(LOG_NOTICE, "stopping");
    notify_stopping();
    service_stop(daemon->service);
    control_close(&daemon->control);
    service_drain(daemon->service);
    notify_end(&notifier);
}

/* systemd names the journal's stream, so that a program can tell if it is its standard error. */
static bool logs_to_journal(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    char ours[48];

    if (!stream || fstat(STDERR_FILENO, &status))
        return false;
    snprintf(ours, sizeof ours, "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    return !strcmp(stream, ours);
}

static enum outcome serve(const char *file)
{
    struct daemon daemon = {.signals = signals_capture(true)};
    struct config config;
    struct error error;

    if (config_load(&config, file, &error) ||
        listener_open(&daemon.listener, "socket", config.socket, &error)) {
        config_free(&config);
        return report(&error);
    }
    daemon.service = service_new(&config, true, &error);
    if (daemon.service)
        loop_run(daemon.service->loop, run, &daemon);
    listener_close(&daemon.listener);
    if (!daemon.service)
        return report(&error);
    service_free(daemon.service, daemon.outcome);
    return daemon.outcome;
}

int main(int argc, char **argv)
{
    struct arguments arguments;
    struct error error;

    process_prepare();
    log_setup(LOG_INFO, logs_to_journal());
    if (arguments_parse(&arguments, argc, argv, &error))
        return report(&error);
    if (arguments.help || arguments.version) {
        fputs(arguments.help ? help : "gpuraidd " GPURAID_VERSION "\n", stdout);
        return OUTCOME_OK;
    }
    if (arguments.word_count || arguments.json) {
        log_line(LOG_ERR, "unknown argument %s; usage: gpuraidd [-c FILE]",
                 arguments.word_count ? arguments.words[0] : "--json");
        return OUTCOME_USAGE;
    }
    return serve(arguments.file);
}
