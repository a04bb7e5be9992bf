#include "daemon/notify.h"

#include "job/request.h"
#include "supervisor/status.h"

#include <systemd/sd-daemon.h>

#define STATUS_BYTES 512
/* Units that wait for the daemon must not wait for ever because one array's members hang. */
#define READY_PATIENCE (60 * SECOND)

static void describe_jobs(const struct service *service, char *text)
{
    size_t length = (size_t)snprintf(text, STATUS_BYTES, "Serving %u array%s", service->array_count,
                                     service->array_count == 1 ? "" : "s");

    for (unsigned i = 0; i < service->array_count && length < STATUS_BYTES - 128; i++) {
        struct job_progress job = supervisor_status(service->arrays[i].array)->job;

        if (job.kind)
            length += (size_t)snprintf(
                text + length, STATUS_BYTES - length, "; %s: %s %s, %d%%", service->arrays[i].name,
                job_word(job.kind), job.paused ? "paused" : "running",
                job.total_bytes ? (int)(100.0 * (double)job.done_bytes / (double)job.total_bytes)
                                : 0);
    }
}

static void keep_notifying(struct notifier *notifier)
{
    struct loop *loop = notifier->service->loop;
    uint64_t microseconds = 0;
    bool watched = sd_watchdog_enabled(0, &microseconds) > 0;
    int64_t period = watched ? (int64_t)MIN(microseconds / 3, 1000000) * 1000 : SECOND;
    char told[STATUS_BYTES] = "";

    while (!notifier->ending) {
        char status[STATUS_BYTES];

        describe_jobs(notifier->service, status);
        if (!notifier->service->stopping && strcmp(status, told) != 0)
            sd_notifyf(0, "STATUS=%s", status);
        memcpy(told, status, sizeof told);
        if (watched)
            sd_notify(0, "WATCHDOG=1");
        loop_wait(loop, &notifier->waiters, loop_now(loop) + period);
    }
}

static void notify(void *arg)
{
    struct notifier *notifier = arg;
    struct service *service = notifier->service;
    int64_t deadline = loop_now(service->loop) + READY_PATIENCE;

    if (service->adopting)
        sd_notify(0, "STATUS=Waiting for slow members");
    while (service->adopting && loop_wait(service->loop, &service->task_ended, deadline))
        ;
    if (!service->stopping && sd_notify(0, "READY=1") > 0)
        keep_notifying(notifier);
    notifier->running = false;
    loop_wake(&notifier->waiters);
}

void notify_start(struct notifier *notifier, struct service *service)
{
    *notifier = (struct notifier){.service = service, .running = true};
    loop_spawn(service->loop, notify, notifier);
}

void notify_stopping(void)
{
    sd_notify(0, "STOPPING=1\nSTATUS=Stopping jobs at a checkpoint");
}

void notify_end(struct notifier *notifier)
{
    notifier->ending = true;
    loop_wake(&notifier->waiters);
    while (notifier->running)
        loop_wait(notifier->service->loop, &notifier->waiters, NEVER);
}
