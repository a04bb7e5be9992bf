/* gpuraidd: starts the service, and serves it until a signal says to stop. */
#include "daemon/control.h"
#include "daemon/lifecycle.h"
#include "daemon/notify.h"
#include "daemon/process.h"
#include "daemon/socket.h"
#include "runtime/log.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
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
    int read_only_fd; /* or -1: only systemd makes that socket */
    /* Each has its own limit of clients, so readers cannot crowd out the operator. */
    struct control control, read_only;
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
    control_start(&daemon->control, daemon->service, daemon->listener.fd, false);
    if (daemon->read_only_fd >= 0)
        control_start(&daemon->read_only, daemon->service, daemon->read_only_fd, true);
    log_line(LOG_NOTICE, "ready on %s", daemon->listener.path);
    notify_start(&notifier, daemon->service);
    await_stop_signal(daemon);
    log_line(LOG_NOTICE, "stopping");
    notify_stopping();
    service_stop(daemon->service);
    control_close(&daemon->control);
    if (daemon->read_only_fd >= 0)
        control_close(&daemon->read_only);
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

static void sort_passed_sockets(struct daemon *daemon, const struct config *config)
{
    char read_only[MAX_SOCKET_BYTES + sizeof READ_ONLY_SUFFIX];
    const char *paths[] = {config->socket, config->nbd, read_only};

    snprintf(read_only, sizeof read_only, "%s" READ_ONLY_SUFFIX, config->socket);
    daemon->read_only_fd = socket_passed(read_only);
    socket_refuse_others(paths, COUNT_OF(paths));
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
    sort_passed_sockets(&daemon, &config);
    /* Memory must not be found for us by writing to a volume, which would wait for us. Threads
     * inherit this. It takes CAP_SYS_RESOURCE. */
    prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0);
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
