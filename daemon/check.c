#include "daemon/check.h"

#include "base/aside.h"
#include "base/parallel.h"
#include "daemon/identity.h"
#include "daemon/ini.h"

#include <errno.h>
#include <unistd.h>

/* Enough that a few hung members cost one timeout, and few enough to spare the threads. */
#define LOOKERS 16

struct target {
    const struct array_config *array;
    struct listed_path listed;
    struct identity identity;
};

struct survey {
    struct io *io;
    struct target *targets;
    unsigned count, next;
};

/* Owned by its thread, for good if that does not answer in time. */
struct lookup {
    char path[PATH_MAX];
    struct identity identity;
};

static void look_up(void *arg)
{
    struct lookup *lookup = arg;

    lookup->identity = identity_of(lookup->path);
}

static void find_targets(void *arg, unsigned index)
{
    struct survey *survey = arg;

    (void)index;
    while (survey->next < survey->count) {
        struct target *target = &survey->targets[survey->next++];
        struct lookup *lookup = NEW(struct lookup, 1);

        snprintf(lookup->path, sizeof lookup->path, "%s", target->listed.path);
        if (run_aside(survey->io->loop, look_up, lookup, survey->io->timeout) != -ETIMEDOUT) {
            target->identity = lookup->identity;
            free(lookup);
        }
    }
}

static bool same_target(const struct target *first, const struct target *second)
{
    const struct identity *a = &first->identity, *b = &second->identity;

    if (!a->known || !b->known)
        return !strcmp(first->listed.path, second->listed.path);
    return identity_same(a, b);
}

static int refuse_twins(const char *file, const struct survey *survey, struct error *error)
{
    for (const struct target *b = survey->targets; b < survey->targets + survey->count; b++)
        for (const struct target *a = survey->targets; a < b; a++)
            if (same_target(a, b))
                return error_at(error, file, b->listed.line,
                                "%s (%s) is the same file or device as %s of [array %s] (%s, line "
                                "%u); each needs its own",
                                b->listed.key, b->listed.path, a->listed.key, a->array->spec.name,
                                a->listed.path, a->listed.line);
    return 0;
}

int check_paths(const struct config *config, struct io *io, struct error *error)
{
    struct survey survey = {io, NEW(struct target, config->array_count * MAX_LISTED_PATHS), 0, 0};
    struct listed_path paths[MAX_LISTED_PATHS];

    for (unsigned i = 0; i < config->array_count; i++)
        for (unsigned j = 0, count = config_paths(&config->arrays[i], paths); j < count; j++)
            survey.targets[survey.count++] =
                (struct target){.array = &config->arrays[i], .listed = paths[j]};
    parallel(io->loop, MIN(survey.count, LOOKERS), find_targets, &survey);

    int result = refuse_twins(config->file, &survey, error);

    free(survey.targets);
    return result;
}

/* The last line of that kind, which is the likeliest to have been added; or else the heading. */
static unsigned line_to_blame(const struct array_config *array, const char *key)
{
    struct listed_path paths[MAX_LISTED_PATHS];
    unsigned line = !strcmp(key, "block_size")   ? array->block_size_line
                    : !strcmp(key, "chunk_size") ? array->chunk_size_line
                    : !strcmp(key, "parity")     ? array->parity_line
                                                 : 0;

    if (array->spec.layout == LAYOUT_STRIPED && !strcmp(key, "data"))
        key = "disk";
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
        check_hook(inspection->config, inspection->error))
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
    if (inspection.result || check_paths(config, &env->io, error))
        return -1;
    parallel(env->io.loop, config->array_count, inspect_labels, &inspection);
    return inspection.result;
}
