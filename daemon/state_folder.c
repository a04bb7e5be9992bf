#include "daemon/state_folder.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

/* That of gpuraid.service, so that root's commands agree with the daemon while it is stopped. */
#define SYSTEM_STATE "/var/lib/gpuraid"

static const char *absolute_from(const char *variable)
{
    const char *path = getenv(variable);

    return path && *path == '/' && strlen(path) <= MAX_PATH_BYTES ? path : NULL;
}

/* A system user may have no home, and su can leave another user's in the environment. */
static bool is_own_folder(const char *path)
{
    struct stat status;

    return path && !stat(path, &status) && status.st_uid == geteuid() && !access(path, W_OK);
}

static void find_base(const struct config *config, char *path, size_t size)
{
    const char *given = absolute_from("STATE_DIRECTORY");

    if (config->state_dir)
        snprintf(path, size, "%s", config->state_dir);
    else if (given)
        snprintf(path, size, "%.*s", (int)strcspn(given, ":"), given);
    else if (!geteuid())
        snprintf(path, size, SYSTEM_STATE);
    else if ((given = absolute_from("XDG_STATE_HOME")))
        snprintf(path, size, "%s/gpuraid", given);
    else if (is_own_folder(given = absolute_from("HOME")))
        snprintf(path, size, "%s/.local/state/gpuraid", given);
    else
        snprintf(path, size, "/var/tmp/gpuraid-%ju", (uintmax_t)geteuid());
}

void state_folder_for(const struct config *config, const char *name, char path[static PATH_MAX])
{
    char base[2 * MAX_PATH_BYTES], real[PATH_MAX];
    const char *file = realpath(config->file, real) ?: config->file;

    find_base(config, base, sizeof base);
    snprintf(path, PATH_MAX, "%s/%016" PRIx64 "/%s", base, XXH3_64bits(file, strlen(file)), name);
}
