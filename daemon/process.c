#include "daemon/process.h"

#include "daemon/config.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

/* Links stay unresolved, so that a reload follows one that has been pointed elsewhere. */
static int set_file(struct arguments *arguments, const char *file, struct error *error)
{
    char folder[PATH_MAX] = "";

    if (!file || !*file || arguments->file_given)
        return error_set(error, OUTCOME_USAGE, "-c takes the name of one file");
    if (*file != '/' && !getcwd(folder, sizeof folder))
        return error_fail(error, "cannot find the working folder: %s", strerror(errno));
    if (snprintf(arguments->file, sizeof arguments->file, "%s%s%s", folder, *folder ? "/" : "",
                 file) >= (int)sizeof arguments->file)
        return error_set(error, OUTCOME_USAGE, "the name after -c is too long");
    arguments->file_given = true;
    return 0;
}

int arguments_parse(struct arguments *arguments, int argc, char **argv, struct error *error)
{
    bool options_ended = false;
    int result = 0;

    *arguments = (struct arguments){.file = DEFAULT_CONFIG, .words = argv + 1};
    for (int i = 1; i < argc; i++) {
        const char *option = options_ended ? "" : argv[i];

        if (!strcmp(option, "-c") || !strcmp(option, "--config"))
            result |= set_file(arguments, argv[++i], error);
        else if (!strcmp(option, "--json"))
            arguments->json = true;
        else if (!strcmp(option, "-h") || !strcmp(option, "--help"))
            arguments->help = true;
        else if (!strcmp(option, "--version"))
            arguments->version = true;
        else
            arguments->words[arguments->word_count++] = argv[i];
        options_ended |= !strcmp(option, "--");
    }
    return result;
}

void process_prepare(void)
{
    struct rlimit files;

    /* Were one closed, a member could take its number, and the log would be written into it. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            abort();
    if (!getrlimit(RLIMIT_NOFILE, &files)) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); /* if it were inherited as ignored, no hook's status could be had */
}

int signals_capture(bool hangup)
{
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    if (hangup)
        sigaddset(&signals, SIGHUP);
    sigprocmask(SIG_BLOCK, &signals, NULL);

    int fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);

    if (fd < 0)
        abort();
    return fd;
}

int signals_next(int fd)
{
    struct signalfd_siginfo info;

    return read(fd, &info, sizeof info) == sizeof info ? (int)info.ssi_signo : 0;
}
