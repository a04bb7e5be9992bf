#include "daemon/hook.h"

#include "base/log.h"
#include "base/util.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_RUNNING 64
#define TIME_LIMIT_SECONDS 60
#define POLLS_A_SECOND 50
#define LINGER (2 * SECOND)

/* The program and its four arguments. Owned by its thread. */
struct hook {
    char *argv[6];
};

static atomic_uint running;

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

static void supervise(const struct hook *hook, pid_t pid)
{
    int status = 0;

    for (unsigned polls = 0; !waitpid(pid, &status, WNOHANG); polls++) {
        if (polls == TIME_LIMIT_SECONDS * POLLS_A_SECOND) {
            log_line(LOG_WARNING, "on_event: killing %s, which has run for %d seconds",
                     hook->argv[0], TIME_LIMIT_SECONDS);
            kill(-pid, SIGKILL);
        }
        usleep(1000000 / POLLS_A_SECOND);
    }
    if (status)
        log_line(LOG_WARNING, "on_event: %s ended with %s %d on %s", hook->argv[0],
                 WIFEXITED(status) ? "status" : "signal",
                 WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status), hook->argv[1]);
}

static void *hook_thread(void *arg)
{
    struct hook *hook = arg;
    pid_t pid;
    int failure = spawn(hook, &pid);

    if (failure)
        log_line(LOG_ERR, "on_event: cannot run %s: %s", hook->argv[0], strerror(failure));
    else
        supervise(hook, pid);
    hook_free(hook);
    return NULL;
}

void hook_run(const char *program, const char *event, const char *array, const char *member,
              const char *text)
{
    const char *words[] = {program, event, array, member, text};
    struct hook *hook = NEW(struct hook, 1);
    pthread_t thread;

    for (size_t i = 0; i < COUNT_OF(words); i++)
        hook->argv[i] = must(strdup(words[i] ?: ""));
    if (++running > MAX_RUNNING || pthread_create(&thread, NULL, hook_thread, hook)) {
        log_line(LOG_ERR, "on_event: not run for %s, since too many are still running", event);
        hook_free(hook);
        return;
    }
    pthread_detach(thread);
}

void hook_linger(struct loop *loop)
{
    for (int64_t deadline = loop_now(loop) + LINGER; running && loop_now(loop) < deadline;)
        loop_wait(loop, NULL, loop_now(loop) + 5 * MILLISECOND);
}
