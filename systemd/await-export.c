/* Usage: await-export [-c FILE] EXPORT
 * Waits until the daemon offers it, and says meanwhile why it does not. */
#include "daemon/config.h"
#include "daemon/process.h"
#include "daemon/socket.h"
#include "runtime/log.h"

#include <unistd.h>

/* NULL if the daemon does not answer. */
static json_t *ask_status(const struct config *config)
{
    static const char request[] = "status\n";
    int fd = socket_connect(config->socket);
    json_t *reply = NULL;

    if (fd < 0)
        return NULL;
    if (write(fd, request, sizeof request - 1) > 0)
        reply = json_loadfd(fd, JSON_DISABLE_EOF_CHECK, NULL);
    close(fd);
    return reply;
}

static const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

enum verdict {
    OFFERED,
    NOT_YET,
    MISNAMED
};

static enum verdict judge(const json_t *reply, const char *export, struct error *why)
{
    size_t length = strcspn(export, "/"), i, j;
    const json_t *array, *name;

    json_array_foreach (json_object_get(reply, "arrays"), i, array) {
        const json_t *exports = json_object_get(array, "exports");
        const char *array_name = text_at(array, "name") ?: "";

        if (strlen(array_name) != length || strncmp(array_name, export, length) != 0)
            continue;
        json_array_foreach (exports, j, name) {
            if (!strcmp(json_string_value(name), export))
                return OFFERED;
        }
        error_fail(why, "%s", text_at(array, "error") ?: text_at(array, "advice") ?: "it is slow");
        if (!json_array_size(exports))
            return NOT_YET;
    }
    if (json_object_get(reply, "arrays"))
        return MISNAMED;
    error_fail(why, "the daemon does not answer");
    return NOT_YET;
}

static bool names_a_volume(const struct config *config, const char *export)
{
    char *name = must(strndup(export, strcspn(export, "/")));
    const struct array_config *array = config_array(config, name);

    free(name);
    return array && is_served(&array->spec);
}

static int await(const struct config *config, const char *export, struct error *error)
{
    enum verdict verdict = names_a_volume(config, export) ? NOT_YET : MISNAMED;
    struct error told = {0};

    while (verdict == NOT_YET) {
        json_t *reply = ask_status(config);

        verdict = judge(reply, export, error);
        json_decref(reply);
        if (verdict != NOT_YET)
            break;
        if (strcmp(error->text, told.text) != 0)
            log_line(LOG_WARNING, "waiting for %s: %s", export, error->text);
        told = *error;
        sleep(1);
    }
    if (verdict == OFFERED)
        return 0;
    return error_set(error, OUTCOME_USAGE,
                     "there is no export \"%s\"; `gpuraid status` lists them, and "
                     "`systemd-escape EXPORT` gives a unit's instance",
                     export);
}

int main(int argc, char **argv)
{
    struct arguments arguments;
    struct config config = {0};
    struct error error = {OUTCOME_USAGE, .text = "takes the name of one export"};

    process_prepare();

    bool failed = arguments_parse(&arguments, argc, argv, &error) || arguments.word_count != 1 ||
                  config_load(&config, arguments.file, &error) ||
                  await(&config, arguments.words[0], &error);

    if (failed)
        log_line(LOG_ERR, "%s", error.text);
    config_free(&config);
    return failed ? (int)error.outcome : OUTCOME_OK;
}
