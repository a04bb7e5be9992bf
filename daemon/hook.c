#include "daemon/hook.h"

#include "runtime/aside.h"
#include "runtime/log.h"
#include "runtime/util.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <sys/queue.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_WAITING 1024
#define POLL (20 * MILLISECOND)
#define LINGER (2 * SECOND)

/* Owned by the queue, and then by its thread. */
struct hook {
    char *argv[6];
    int64_t time_limit;
    int result;
    struct error error;
    STAILQ_ENTRY(hook) link;
};

static atomic_uint unfinished, failures;

/* When an enclosure goes, the gravest news comes last, after an event for each of its members. */
static struct {
    pthread_mutex_t lock;
    STAILQ_HEAD(, hook) hooks;
    unsigned waiting, threads;
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER, .hooks = STAILQ_HEAD_INITIALIZER(queue.hooks)};

static struct hook *hook_new(const struct hook_call *call)
{
    const char *words[] = {call->program, call->event, call->array, call->member, call->text};
    struct hook *hook = NEW(struct hook, 1);

    for (size_t i = 0; i < COUNT_OF(words); i++)
        hook->argv[i] = must(strdup(words[i] ?: ""));
    hook->time_limit = call->time_limit;
    unfinished++;
    return hook;
}

static void hook_free(struct hook *hook)
{
    for (char **word = hook->argv; *word; word++)
        free(*word);
    free(hook);
    unfinished--;
}

/* The hook gets its own process group, our standard error, and none of our other files or signal
 * settings. Returns 0 or an errno. */
static int spawn(struct hook *hook, pid_t *pid)
{
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    sigset_t none, all;

    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                              POSIX_SPAWN_SETPGROUP);
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);
    posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);

    int result = posix_spawn(pid, hook->argv[0], &files, &attributes, hook->argv, environ);

    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&attributes);
    return result;
}

static int supervise(struct hook *hook, pid_t pid)
{
    bool killed = false;
    int status = 0;

    for (int64_t waited = 0; !waitpid(pid, &status, WNOHANG); waited += POLL) {
        if (waited >= hook->time_limit && !killed)
            killed = !kill(-pid, SIGKILL);
        usleep(POLL / 1000);
    }
    if (!status)
        return 0;
    if (killed)
        return error_fail(&hook->error, "on_event: %s was killed after %g seconds on %s",
                          hook->argv[0], (double)hook->time_limit / SECOND, hook->argv[1]);
    return error_fail(&hook->error, "on_event: %s ended with %s %d on %s", hook->argv[0],
                      WIFEXITED(status) ? "status" : "signal",
                      WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status), hook->argv[1]);
}

static void run_to_end(void *arg)
{
    struct hook *hook = arg;
    pid_t pid;
    int failure = spawn(hook, &pid);

    hook->result = failure ? error_fail(&hook->error, "on_event: cannot run %s: %s%s",
                                        hook->argv[0], strerror(failure),
                                        failure == ENOEXEC ? "; a script needs a #! line" : "")
                           : supervise(hook, pid);
}

/* NULL ends the calling thread. */
static struct hook *take_next(void)
{
    pthread_mutex_lock(&queue.lock);

    struct hook *hook = STAILQ_FIRST(&queue.hooks);

    if (hook) {
        STAILQ_REMOVE_HEAD(&queue.hooks, link);
        queue.waiting--;
    } else {
        queue.threads--;
    }
    pthread_mutex_unlock(&queue.lock);
    return hook;
}

static void *hook_thread(void *arg)
{
    for (struct hook *hook = arg; hook; hook = take_next()) {
        run_to_end(hook);
        if (hook->result) {
            failures++;
            log_line(LOG_ERR, "%s", hook->error.text);
        }
        hook_free(hook);
    }
    return NULL;
}

static bool start_or_queue(struct hook *hook)
{
    pthread_t thread;
    bool taken = true;

    pthread_mutex_lock(&queue.lock);
    if (queue.threads < MAX_RUNNING_HOOKS && !pthread_create(&thread, NULL, hook_thread, hook)) {
        pthread_detach(thread);
        queue.threads++;
    } else if (queue.threads && queue.waiting < MAX_WAITING) {
        STAILQ_INSERT_TAIL(&queue.hooks, hook, link);
        queue.waiting++;
    } else {
        taken = false;
    }
    pthread_mutex_unlock(&queue.lock);
    return taken;
}

void hook_run(const struct hook_call *call)
{
    struct hook *hook = hook_new(call);

    if (start_or_queue(hook))
        return;
    failures++;
    log_line(LOG_ERR, "on_event: not run for %s, since too many are still running", call->event);
    hook_free(hook);
}

unsigned hook_failures(void)
{
    return failures;
}

int hook_try(struct loop *loop, const struct hook_call *call, struct error *error)
{
    struct hook *hook = hook_new(call);

    if (run_aside(loop, run_to_end, hook, UNTIMED))
        hook->result = error_fail(&hook->error, "on_event: no thread can be made to run it");

    int result = hook->result;

    if (result)
        *error = hook->error;
    hook_free(hook);
    return result;
}

void hook_linger(struct loop *loop)
{
    for (int64_t deadline = loop_now(loop) + LINGER; unfinished && loop_now(loop) < deadline;)
        loop_wait(loop, NULL, loop_now(loop) + 5 * MILLISECOND);
}
