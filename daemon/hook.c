#include "daemon/hook.h"

#include "base/log.h"
#include "base/util.h"
#include "engine/aside.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_RUNNING 64
#define POLL (20 * MILLISECOND)
#define LINGER (2 * SECOND)

/* Owned by its thread. */
struct hook {
    char *argv[6];
    int64_t time_limit;
    int result;
    struct error error;
};

static atomic_uint running;

static struct hook *hook_new(const struct hook_call *call)
{
    const char *words[] = {call->program, call->event, call->array, call->member, call->text};
    struct hook *hook = NEW(struct hook, 1);

    for (size_t i = 0; i < COUNT_OF(words); i++)
        hook->argv[i] = must(strdup(words[i] ?: ""));
    hook->time_limit = call->time_limit;
    running++;
    return hook;
}

static void hook_free(struct hook *hook)
{
    for (char **word = hook->argv; *word; word++)
        free(*word);
    free(hook);
    running--;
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

static void *hook_thread(void *arg)
{
    struct hook *hook = arg;

    run_to_end(hook);
    if (hook->result)
        log_line(LOG_ERR, "%s", hook->error.text);
    hook_free(hook);
    return NULL;
}

void hook_run(const struct hook_call *call)
{
    struct hook *hook = hook_new(call);
    pthread_t thread;

    if (running > MAX_RUNNING || pthread_create(&thread, NULL, hook_thread, hook)) {
        log_line(LOG_ERR, "on_event: not run for %s, since too many are still running",
                 call->event);
        hook_free(hook);
        return;
    }
    pthread_detach(thread);
}

int hook_try(struct loop *loop, const struct hook_call *call, struct error *error)
{
    struct hook *hook = hook_new(call);

    if (run_aside(loop, run_to_end, hook, NEVER / 2))
        hook->result = error_fail(&hook->error, "on_event: no thread can be made to run it");

    int result = hook->result;

    if (result)
        *error = hook->error;
    hook_free(hook);
    return result;
}

void hook_linger(struct loop *loop)
{
    for (int64_t deadline = loop_now(loop) + LINGER; running && loop_now(loop) < deadline;)
        loop_wait(loop, NULL, loop_now(loop) + 5 * MILLISECOND);
}
