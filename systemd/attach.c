/*
 * Usage: attach [-c FILE] EXPORT
 * Gives an export a device of the kernel's, and hands that new connections whenever it has lost
 * one. Disconnects the device at SIGTERM, when the export has stayed away too long, or when others
 * may have changed it meanwhile.
 *
 * The kernel holds new requests back while it has no connection. One that it had already sent is
 * sent again only when its timer fires, and what else that timer does depends on the connections:
 *
 * - With one, and no timeout set, it resends if the socket has been replaced, and otherwise waits
 *   on. So the timer can be short, and a daemon that is only slow is left to work.
 * - With several, it always drops the connection and resends. A request keeps its timeout when it
 *   is resent, so one that needs longer would never end. So the timer must be long.
 *
 * Resending is safe: a write that was answered is durable, and one that was not lands before any
 * later request or not at all.
 *
 * A reload or a change of shape starts the volume anew under its connections, and may lengthen it.
 * The daemon then touches its socket's lock file, and one more handshake tells the new size and the
 * new run, which is the only one that the next daemon will vouch for.
 */
#include "daemon/config.h"
#include "daemon/process.h"
#include "daemon/quantity.h"
#include "daemon/socket.h"
#include "runtime/log.h"
#include "systemd/client/dial.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <sys/inotify.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#define RECORDS "/run/gpuraid/devices" /* udev's rules, `volume` and cli/attachment.c read them */
/* The kernel adds up to a second. It logs each request that is older, so this is no shorter. */
#define RESEND_MILLISECONDS "1000"
/* By which the kernel's timeouts exceed the daemon's and ours, so that those end first. */
#define MARGIN_SECONDS 10
#define LEAST_PAUSE (50 * MILLISECOND)
#define LONGEST_PAUSE (3 * SECOND)
/* No lost connection is replaced meanwhile, so it is less than MARGIN_SECONDS. */
#define ASKING_TIME (5 * SECOND)

struct attachment {
    const char *file, *export;
    struct config config;
    uint64_t sector_bytes, connections, patience;
    struct identity identity;
    struct kernel kernel;
    int signals;
    int news;  /* inotify, on the lock file */
    int index; /* of /dev/nbdN */
    uint64_t device_bytes;
};

/* `value` holds the default. */
static int read_setting(const char *name, enum quantity kind, uint64_t least, uint64_t most,
                        const char *range, uint64_t *value, struct error *error)
{
    const char *text = getenv(name);

    if (text && !quantity_parse(text, kind, least, most, value))
        return error_set(error, OUTCOME_USAGE, "%s must be from %s", name, range);
    return 0;
}

static int read_settings(struct attachment *attachment, struct error *error)
{
    /* A data member already has contents, most likely laid out in sectors of 512 bytes. */
    attachment->sector_bytes = strchr(attachment->export, '/') ? 512 : 4096;
    attachment->connections = 1;
    attachment->patience = 120 * SECOND;
    return read_setting("GPURAID_SECTOR_SIZE", QUANTITY_BYTES, 512, 4096, "512 to 4096",
                        &attachment->sector_bytes, error) ||
           read_setting("GPURAID_CONNECTIONS", QUANTITY_COUNT, 1, MAX_SOCKETS, "1 to 16",
                        &attachment->connections, error) ||
           read_setting("GPURAID_DAEMON_WAIT", QUANTITY_TIME, SECOND, 3600 * SECOND, "1s to 1h",
                        &attachment->patience, error) ||
           config_load(&attachment->config, attachment->file, error);
}

/* A daemon may have been restarted in order to move its socket. */
static void reread_config(struct attachment *attachment)
{
    struct config config;
    struct error told_by_the_daemon;

    if (!config_load(&config, attachment->file, &told_by_the_daemon)) {
        struct config old = attachment->config;

        attachment->config = config;
        config = old;
    }
    config_free(&config);
}

/* Waits up to `time` for SIGTERM or SIGINT, which stays pending. */
static bool is_stopped(const struct attachment *attachment, int64_t time)
{
    return poll(&(struct pollfd){attachment->signals, POLLIN, 0}, 1, (int)(time / MILLISECOND)) > 0;
}

/* Each try may start a daemon that fails again, so the tries grow rarer. */
static int await_sockets(struct attachment *attachment, int64_t start, struct sockets *sockets,
                         struct error *error)
{
    struct dial dial = {.export = attachment->export,
                        .count = (unsigned)attachment->connections,
                        .deadline = start + (int64_t)attachment->patience,
                        .interrupt = attachment->signals};
    struct error told = {0};

    for (;; reread_config(attachment)) {
        dial.path = attachment->config.nbd;
        if (!dial_export(&dial, &attachment->identity, sockets, error))
            return 0;
        if (!attachment->identity.superseded && strcmp(error->text, told.text) != 0)
            log_line(LOG_WARNING, "waiting for %s: %s", dial.export, error->text);
        told = *error;

        int64_t now = monotonic_now(), left = MAX(dial.deadline - now, 0) + MILLISECOND;
        int64_t pause = MIN(LEAST_PAUSE + (now - start) / 8, LONGEST_PAUSE);

        if (attachment->identity.superseded || is_stopped(attachment, MIN(pause, left)) ||
            monotonic_now() >= dial.deadline)
            return error_fail(error, "gave up on %s after %" PRId64 " s: %s", dial.export,
                              (monotonic_now() - start) / SECOND, told.text);
    }
}

static int write_file(const char *path, const char *text, struct error *error)
{
    FILE *file = fopen(path, "we");

    if (file && (fputs(text, file) < 0) + (fclose(file) != 0) == 0)
        return 0;
    return error_fail(error, "cannot write %s: %s", path, strerror(errno));
}

static int connect_device(struct attachment *attachment, struct error *error)
{
    struct sockets sockets;

    if (await_sockets(attachment, monotonic_now(), &sockets, error))
        return -1;

    uint64_t io_seconds = (uint64_t)(attachment->config.compute.timeout / SECOND);
    struct device_terms terms = {
        .bytes = attachment->identity.bytes,
        .sector_bytes = attachment->sector_bytes,
        .flags = attachment->identity.flags,
        .request_seconds = sockets.count == 1 ? 0 : io_seconds + MARGIN_SECONDS,
        .dead_seconds = attachment->patience / SECOND + MARGIN_SECONDS,
        .backend = attachment->identity.description,
    };

    attachment->device_bytes = terms.bytes;
    attachment->index = kernel_connect(&attachment->kernel, &terms, &sockets, error);
    sockets_close(&sockets);
    return attachment->index < 0 ? -1 : 0;
}

/* Netlink cannot set the timer without also setting a timeout. Newer kernels make this write wait
 * for the requests in flight, which is for ever if the daemon has just died. So it is made only
 * once, and after the record, by which the unit can then disconnect the device. */
static int shorten_timer(const struct attachment *attachment, struct error *error)
{
    char path[64];

    snprintf(path, sizeof path, "/sys/block/nbd%d/queue/io_timeout", attachment->index);
    return attachment->connections == 1 ? write_file(path, RESEND_MILLISECONDS, error) : 0;
}

/* The kernel shows our process ID with the device, until that can be someone else's. */
static int record_device(const struct attachment *attachment, struct error *error)
{
    char path[64], text[256];

    mkdir("/run/gpuraid", 0755);
    mkdir(RECORDS, 0755);
    snprintf(path, sizeof path, RECORDS "/nbd%d", attachment->index);
    snprintf(text, sizeof text, "GPURAID_EXPORT=%s\nGPURAID_PID=%d\n", attachment->export,
             getpid());
    return write_file(path, text, error);
}

/* Someone may have disconnected the device by hand, and its number may since have been reused. */
static bool is_still_ours(const struct attachment *attachment)
{
    char path[64], line[32];

    snprintf(path, sizeof path, "/sys/block/nbd%d/pid", attachment->index);

    FILE *file = fopen(path, "re");
    bool ours = file && fgets(line, sizeof line, file) && strtol(line, NULL, 10) == getpid();

    if (file)
        fclose(file);
    return ours;
}

struct progress {
    uint64_t completed, in_flight; /* requests */
};

/* The fields are those of Linux's Documentation/block/stat.rst. */
static struct progress read_progress(const struct attachment *attachment)
{
    char path[64], line[512] = "", *next = line;
    uint64_t fields[12];

    snprintf(path, sizeof path, "/sys/block/nbd%d/stat", attachment->index);

    FILE *file = fopen(path, "re");

    if (file && !fgets(line, sizeof line, file))
        line[0] = 0;
    if (file)
        fclose(file);
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        fields[i] = strtoull(next, &next, 10);
    return (struct progress){fields[0] + fields[4] + fields[11], fields[8]};
}

/* The watch comes before the handshake, so that no change falls between the two. Returns whether
 * there is nothing more to ask. */
static bool follow_export(struct attachment *attachment)
{
    struct dial dial = {attachment->config.nbd, attachment->export, .count = 1,
                        .deadline = monotonic_now() + ASKING_TIME,
                        .interrupt = attachment->signals};
    char path[PATH_MAX], events[4096];
    struct sockets sockets;
    struct error error;

    snprintf(path, sizeof path, "%s" LOCK_SUFFIX, attachment->config.nbd);
    if (inotify_add_watch(attachment->news, path, IN_ATTRIB) < 0)
        log_line(LOG_WARNING,
                 "cannot watch %s: %s; %s gets a new size only when the daemon restarts", path,
                 strerror(errno), attachment->export);
    while (read(attachment->news, events, sizeof events) > 0)
        ;
    if (dial_export(&dial, &attachment->identity, &sockets, &error))
        return attachment->identity.superseded;
    sockets_close(&sockets);
    if (attachment->identity.bytes == attachment->device_bytes || !is_still_ours(attachment))
        return true;
    if (kernel_resize(&attachment->kernel, (unsigned)attachment->index,
                      attachment->identity.description, attachment->identity.bytes, &error)) {
        log_line(LOG_ERR, "%s", error.text);
        return true;
    }
    attachment->device_bytes = attachment->identity.bytes;
    log_line(LOG_NOTICE, "%s now has %" PRIu64 " bytes", attachment->export,
             attachment->device_bytes);
    return true;
}

/* The last loss of a connection. */
struct outage {
    struct progress progress;
    int64_t waiting_since, connected_at;
};

static int reconnect(struct attachment *attachment, struct outage *last, struct error *error)
{
    unsigned index = (unsigned)attachment->index;
    int64_t start = monotonic_now();
    struct progress now = read_progress(attachment);
    struct sockets sockets;

    /* A request that crashes each new daemon must not get a new wait each time. */
    if (!last->progress.in_flight || now.completed != last->progress.completed ||
        start - last->connected_at >= (int64_t)attachment->patience)
        last->waiting_since = start;
    last->progress = now;
    sd_notify(0, "STATUS=Waiting for the daemon");
    if (await_sockets(attachment, last->waiting_since, &sockets, error))
        return -1;

    int result = is_still_ours(attachment)
                     ? kernel_reconnect(&attachment->kernel, index,
                                        attachment->identity.description, &sockets, error)
                     : error_fail(error, "someone has disconnected /dev/nbd%u", index);

    sockets_close(&sockets);
    if (result)
        return -1;
    last->connected_at = monotonic_now();
    log_line(LOG_NOTICE, "reconnected %s after %" PRId64 " ms", attachment->export,
             (last->connected_at - start) / MILLISECOND);
    sd_notify(0, "STATUS=Connected");
    return 0;
}

/* Returns 0 when it is told to stop. Only the kernel's own word of a loss counts, since it drops a
 * socket that comes before it has marked the old one dead. It tells of each one after marking it,
 * so none is left dead. */
static int keep_connected(struct attachment *attachment, struct error *error)
{
    struct pollfd fds[] = {{kernel_event_fd(&attachment->kernel), POLLIN, 0},
                           {attachment->signals, POLLIN, 0},
                           {attachment->news, POLLIN, 0}};
    struct outage last = {0};
    int pause = 0; /* in milliseconds, until the export is asked again; or -1 */

    for (;;) {
        int ready = poll(fds, COUNT_OF(fds), pause);

        if (ready > 0 && fds[1].revents)
            return 0;
        if (kernel_lost_socket(&attachment->kernel, (unsigned)attachment->index)) {
            if (reconnect(attachment, &last, error))
                return is_stopped(attachment, 0) ? 0 : -1;
            pause = 0;
        } else if (!ready || fds[2].revents) {
            pause = follow_export(attachment) ? -1 : (int)(LONGEST_PAUSE / MILLISECOND);
        }
    }
}

static int attach(struct attachment *attachment, struct error *error)
{
    struct error second;

    if (kernel_open(&attachment->kernel, error) || connect_device(attachment, error))
        return -1;

    int result = record_device(attachment, error) ?: shorten_timer(attachment, error);

    if (!result) {
        log_line(LOG_INFO, "%s is /dev/nbd%d", attachment->export, attachment->index);
        sd_notify(0, "READY=1\nSTATUS=Connected");
        result = keep_connected(attachment, error);
    }
    if (is_still_ours(attachment) &&
        kernel_disconnect(&attachment->kernel, (unsigned)attachment->index, &second))
        log_line(LOG_ERR, "%s", second.text);
    return result;
}

int main(int argc, char **argv)
{
    struct arguments arguments;
    struct attachment attachment = {.file = arguments.file,
                                    .signals = signals_capture(false),
                                    .news = inotify_init1(IN_NONBLOCK | IN_CLOEXEC)};
    struct error error = {OUTCOME_USAGE, .text = "takes the name of one export"};

    process_prepare();
    log_setup(LOG_INFO, getenv("JOURNAL_STREAM") != NULL);
    /* Memory must not be found for us by writing to the volume, which would wait for us. */
    prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0);

    bool failed = arguments_parse(&arguments, argc, argv, &error) || arguments.word_count != 1;

    attachment.export = arguments.words[0];
    failed = failed || read_settings(&attachment, &error) || attach(&attachment, &error);
    if (failed)
        log_line(LOG_ERR, "%s", error.text);
    kernel_close(&attachment.kernel);
    config_free(&attachment.config);
    return failed ? (int)error.outcome : OUTCOME_OK;
}
