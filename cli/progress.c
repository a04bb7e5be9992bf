#include "cli/progress.h"

#include "cli/format.h"
#include "cli/remote.h"
#include "cli/terminal.h"
#include "runtime/log.h"

#include <pthread.h>
#include <signal.h>
#include <strings.h>
#include <unistd.h>

#define FIRST_LINE (2 * SECOND)
#define LONGEST_GAP (60 * SECOND)

/* With line buffering, an erasure can wait in the buffer for whatever is written next. So a message
 * from any thread replaces the bar, without knowing of it. */
void progress_prepare(void)
{
    setvbuf(stderr, NULL, _IOLBF, 0);
}

bool progress_is_due(struct progress *progress, int64_t elapsed)
{
    if (terminal_draws(STDERR_FILENO))
        return true;
    if (elapsed < MAX(progress->next_line, FIRST_LINE))
        return false;
    progress->next_line = elapsed + MIN(elapsed, LONGEST_GAP);
    return true;
}

void progress_show(const char *array, const json_t *job)
{
    bool draws = terminal_draws(STDERR_FILENO);
    char line[4 * MAX_NAME_BYTES + 2 * sizeof(struct phrase)];

    if (!json_is_object(job))
        return;

    FILE *out = must(fmemopen(line, sizeof line, "w"));

    quote_for_terminal(out, array);
    fprintf(out, ": %s %s", text_at(job, "kind"), format_progress(job).text);
    fclose(out);
    if (!draws) {
        fprintf(stderr, "%s\n", line);
        return;
    }

    /* A line that wraps could not be erased. */
    int room = terminal_columns(STDERR_FILENO) - 1;

    flockfile(stderr);
    fprintf(stderr, "%.*s", room, line);
    fputs(format_bar(job, room - (int)strlen(line)).text, stderr);
    fflush(stderr);
    fputs("\r" ERASE_LINE, stderr);
    funlockfile(stderr);
}

void progress_end(void)
{
    fflush(stderr);
}

/* Owned by its thread until that is joined. */
struct remote_job {
    const struct config *config;
    const struct command *command;
    json_t *reply;
};

static void *await_reply(void *arg)
{
    struct remote_job *job = arg;

    job->reply = run_remotely(job->config, job->command);
    return NULL;
}

static bool joins_soon(pthread_t thread)
{
    struct timespec deadline;

    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_nsec += PROGRESS_PERIOD;
    deadline.tv_sec += deadline.tv_nsec / SECOND;
    deadline.tv_nsec %= SECOND;
    return !pthread_timedjoin_np(thread, NULL, &deadline);
}

/* `stats` has it too, and unlike `status` never waits for a member. */
static void show_remote(const struct config *config, const char *array)
{
    struct error unused;
    struct command *command = command_from_line("stats", strlen("stats"), &unused);
    json_t *stats = run_remotely(config, command);
    const json_t *each;
    size_t i;

    json_array_foreach (json_object_get(stats, "arrays"), i, each)
        if (!strcasecmp(text_at(each, "name"), array))
            progress_show(text_at(each, "name"), json_object_get(each, "job"));
    json_decref(stats);
    command_free(command);
}

static void leave_job(int number)
{
    static const char text[] = "\ngpuraid: the job goes on in the daemon; `gpuraid status` shows "
                               "it, and `gpuraid cancel ARRAY` ends it\n";

    (void)!write(STDERR_FILENO, text, sizeof text - 1);
    signal(number, SIG_DFL);
    raise(number);
}

json_t *progress_run_remotely(const struct config *config, const struct command *command)
{
    struct remote_job job = {config, command, NULL};
    struct progress progress = {0};
    pthread_t thread;

    if (pthread_create(&thread, NULL, await_reply, &job))
        return run_remotely(config, command);

    sighandler_t before = signal(SIGINT, leave_job);

    if (before == SIG_IGN)
        signal(SIGINT, SIG_IGN);
    for (int64_t elapsed = PROGRESS_PERIOD; !joins_soon(thread); elapsed += PROGRESS_PERIOD)
        if (progress_is_due(&progress, elapsed))
            show_remote(config, command->array);
    signal(SIGINT, before);
    progress_end();
    return job.reply;
}
