/* Usage: await-disks [-c FILE] TIME
 * Waits until every path of every volume exists, so that a late disk is not left behind. */
#include "daemon/config.h"
#include "daemon/process.h"
#include "daemon/quantity.h"
#include "runtime/log.h"

#include <signal.h>
#include <unistd.h>

#define POLL_MICROSECONDS 100000

/* Unlike a deadline, a signal also ends a look at a filesystem that hangs. */
static void give_up(int number)
{
    static const char text[] = "going on without what is still absent\n";

    (void)number;
    _exit(write(STDERR_FILENO, text, sizeof text - 1) < 0);
}

static void await_array(const struct array_config *array)
{
    struct listed_path paths[MAX_LISTED_PATHS];

    for (unsigned i = 0, count = config_paths(array, paths); i < count; i++) {
        if (path_is_remote(paths[i].path))
            continue;
        if (access(paths[i].path, F_OK))
            log_line(LOG_NOTICE, "waiting for %s of %s (%s)", paths[i].key, array->spec.name,
                     paths[i].path);
        while (access(paths[i].path, F_OK))
            usleep(POLL_MICROSECONDS);
    }
}

int main(int argc, char **argv)
{
    struct arguments arguments;
    struct config config;
    struct error error;
    uint64_t patience;

    if (arguments_parse(&arguments, argc, argv, &error) || arguments.word_count != 1 ||
        !quantity_parse(arguments.words[0], QUANTITY_TIME, SECOND, 3600 * SECOND, &patience)) {
        log_line(LOG_ERR, "takes a time from 1s to 1h");
        return OUTCOME_USAGE;
    }
    signal(SIGALRM, give_up);
    alarm((unsigned)(patience / SECOND));
    /* The daemon reports a bad file. */
    if (!config_load(&config, arguments.file, &error))
        for (unsigned i = 0; i < config.array_count; i++)
            if (is_served(&config.arrays[i].spec))
                await_array(&config.arrays[i]);
    config_free(&config);
    return OUTCOME_OK;
}
