/* gpuraid: sends a command to the daemon or, if there is none, carries it out itself. */
#include "base/log.h"
#include "cli/local.h"
#include "cli/print.h"
#include "cli/remote.h"
#include "daemon/execute.h"
#include "daemon/process.h"
#include "daemon/socket.h"

#include <errno.h>
#include <unistd.h>

struct invocation {
    struct arguments arguments;
    struct command *command; /* NULL if the words make none */
};

static void print_help(void)
{
    puts("Usage: gpuraid [-c FILE] COMMAND [ARRAY] [OPTIONS]\n\nCommands:");
    command_print_help(stdout);
    puts("\nOptions:\n"
         "  -c FILE        the configuration (default " DEFAULT_CONFIG ")\n"
         "  --json         print the reply as one line of JSON\n"
         "  --background   leave a job to the daemon once it has passed its checks\n"
         "  --help         this text\n"
         "  --version      the version\n"
         "\nExit status:\n"
         "  0  done, healthy or repaired     3  damage or lost redundancy, all recoverable\n"
         "  1  refused or failed             4  data is lost\n"
         "  2  bad usage or configuration    5  nothing is wrong, but something is not synced");
}

/* Output that could not be written must not pass for success. */
static int flush_output(int status)
{
    if (!fflush(stdout) && !ferror(stdout))
        return status;
    log_line(LOG_ERR, "cannot write to standard output: %s", strerror(errno));
    return outcome_gravest(status, OUTCOME_FAILED);
}

/* Prints and frees the reply, and returns the exit status. */
static int finish(json_t *reply, void *arg)
{
    const struct invocation *invocation = arg;
    const char *problem = json_string_value(json_object_get(reply, "error"));
    json_int_t status = json_integer_value(json_object_get(reply, "exit"));

    if (invocation->arguments.json) {
        char *line = socket_line(reply);

        fputs(line, stdout);
        free(line);
    } else if (invocation->command) {
        print_reply(invocation->command, reply);
    }
    status = flush_output(status >= 0 && status <= OUTCOME_UNSYNCED ? (int)status : OUTCOME_FAILED);
    if (problem && !invocation->arguments.json)
        log_line(LOG_ERR, "%s", problem);
    json_decref(reply);
    return (int)status;
}

static int load_config(const struct invocation *invocation, struct config *config,
                       struct error *error)
{
    const struct arguments *arguments = &invocation->arguments;
    enum verb verb = invocation->command->verb;
    bool optional = (verb == VERB_DEVICES || verb == VERB_BENCH) && !arguments->file_given;

    if (verb == VERB_EXAMINE || (optional && access(arguments->file, F_OK)))
        return config_parse(config, arguments->file, "", 0, error);
    return config_load(config, arguments->file, error);
}

/* These are about the caller's file, paths and devices, and own no array. */
static bool is_always_local(enum verb verb)
{
    return verb == VERB_CHECK_CONFIG || verb == VERB_DEVICES || verb == VERB_BENCH ||
           verb == VERB_EXAMINE;
}

/* A mistake in the file stops every job, but not a look at the daemon, or control of its jobs. */
static json_t *ask_despite(const struct invocation *invocation, struct config *config,
                           const struct error *error)
{
    enum verb verb = invocation->command->verb;
    json_t *reply = NULL;

    if (!config->socket && !invocation->arguments.file_given)
        config->socket = must(strdup(DEFAULT_SOCKET));
    if (config->socket && (verb == VERB_STATUS || verb == VERB_STATS || verb == VERB_CONTROL))
        reply = run_remotely(config, invocation->command);
    if (!reply)
        return error_reply(error);
    log_line(LOG_WARNING, "%s", error->text);
    return reply;
}

/* NULL if the command is to be carried out here. */
static json_t *ask_daemon(const struct command *command, const struct config *config)
{
    json_t *reply = is_always_local(command->verb) ? NULL : run_remotely(config, command);
    struct error error;

    if (reply ||
        !(command->verb == VERB_RELOAD || command->verb == VERB_CONTROL || command->background))
        return reply;
    error_fail(&error, "%s needs a daemon, and none listens at %s",
               command->background ? "--background" : command->name, config->socket);
    return error_reply(&error);
}

static int carry_out(struct invocation *invocation)
{
    struct config config;
    struct error error;
    json_t *reply = load_config(invocation, &config, &error)
                        ? ask_despite(invocation, &config, &error)
                        : ask_daemon(invocation->command, &config);

    if (!reply)
        return run_locally(&config, invocation->command, finish, invocation);
    config_free(&config);
    return finish(reply, invocation);
}

int main(int argc, char **argv)
{
    struct invocation invocation = {0};
    struct arguments *arguments = &invocation.arguments;
    struct error error;

    process_prepare();
    log_setup(LOG_NOTICE, false);
    if (arguments_parse(arguments, argc, argv, &error))
        return finish(error_reply(&error), &invocation);
    if (arguments->help || arguments->version) {
        if (arguments->help)
            print_help();
        else
            puts("gpuraid " GPURAID_VERSION);
        return flush_output(OUTCOME_OK);
    }
    invocation.command = command_from_words(arguments->words, arguments->word_count, &error);
    if (!invocation.command)
        return finish(error_reply(&error), &invocation);

    int status = carry_out(&invocation);

    command_free(invocation.command);
    return status;
}
