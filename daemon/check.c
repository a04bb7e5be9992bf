#include "daemon/check.h"

#include "assembly/assemble.h"
#include "daemon/ini.h"
#include "daemon/member_uri.h"
#include "daemon/report/advice_words.h"
#include "runtime/aside.h"
#include "runtime/loop.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

/* The last line of that kind, which is the likeliest to have been added; or else the heading. */
static unsigned line_to_blame(const struct array_config *array, const char *key)
{
    struct listed_path paths[MAX_LISTED_PATHS];
    unsigned line = !strcmp(key, "block_size")   ? array->block_size_line
                    : !strcmp(key, "chunk_size") ? array->chunk_size_line
                    : !strcmp(key, "parity")     ? array->parity_line
                                                 : 0;

    if (!strcmp(key, "data"))
        key = layout_of(array->spec.layout)->keys[0];
    for (unsigned i = 0, count = config_paths(array, paths); i < count; i++)
        if (starts_with(paths[i].key, key))
            line = paths[i].line;
    return line ?: array->line;
}

int check_labels(const char *file, const struct array_config *array, struct array_env *env,
                 struct error *error)
{
    const char *key = "layout";
    struct error cause;

    if (!array_check_spec(env, &array->spec, &key, &cause))
        return 0;
    error_spell_out(&cause);
    return error_at(error, file, line_to_blame(array, key), "%s", cause.text);
}

int check_hook(const struct config *config, struct error *error)
{
    if (!config->on_event || !access(config->on_event, X_OK))
        return 0;
    return error_at(error, config->file, config->on_event_line,
                    "on_event: cannot run %s: %s; it is one program, with no arguments",
                    config->on_event, strerror(errno));
}

/* The owner of the configuration may own keys too, since that user could name other keys. */
static uid_t owner_of(const struct config *config)
{
    struct stat status;

    return stat(config->file, &status) ? 0 : status.st_uid;
}

int load_keys(struct config *config, struct error *error)
{
    struct error cause;

    if (!config->tls_psk || !keys_load(&config->keys, config->tls_psk, owner_of(config), &cause))
        return 0;
    return error_at(error, config->file, config->tls_psk_line, "tls_psk: %s", cause.text);
}

struct inspection {
    struct config *config;
    const char *file;
    struct array_env *env;
    struct error *error;
    int result;
};

static void load(void *arg)
{
    struct inspection *inspection = arg;

    if (config_load(inspection->config, inspection->file, inspection->error) ||
        check_hook(inspection->config, inspection->error) ||
        load_keys(inspection->config, inspection->error) ||
        check_uri_keys(inspection->config, owner_of(inspection->config), inspection->error))
        inspection->result = -1;
}

static void inspect_labels(void *arg, unsigned index)
{
    struct inspection *inspection = arg;

    if (check_labels(inspection->file, &inspection->config->arrays[index], inspection->env,
                     inspection->error))
        inspection->result = -1;
}

int check_file(struct config *config, const char *file, struct array_env *env, struct error *error)
{
    struct inspection inspection = {config, file, env, error, 0};

    *config = (struct config){0};
    if (run_aside(env->io.loop, load, &inspection, UNTIMED))
        return error_fail(error, "%s: no thread can be made to read it", file);
    if (inspection.result || check_members(config, &env->io, error))
        return -1;
    parallel(env->io.loop, config->array_count, inspect_labels, &inspection);
    return inspection.result;
}
