/* gpuraid: sends a command to the daemon or, if there is none, carries it out itself. */
#include "cli/format.h"
#include "cli/help.h"
#include "cli/local.h"
#include "cli/lost_files.h"
#include "cli/print.h"
#include "cli/progress.h"
#include "cli/remote.h"
#include "cli/terminal.h"
#include "cli/trace_file.h"
#include "daemon/execute.h"
#include "daemon/process.h"
#include "daemon/socket.h"
#include "runtime/log.h"

#include <errno.h>
#include <time.h>
#include <unistd.h>

#define WATCH_SECONDS 2

struct invocation {
    struct arguments arguments;
    struct command *command; /* NULL if the words make none */
    bool saw_daemon;
    unsigned rounds; /* of --watch, so far */
};

/* Output that could not be written must not pass for success. */
static int flush_output(int status)
{
    if (!fflush(stdout) && !ferror(stdout))
        return status;
    log_line(LOG_ERR, "cannot write to standard output: %s", strerror(errno));
    return outcome_gravest(status, OUTCOME_FAILED);
}

static void begin_round(const struct invocation *invocation)
{
    json_t *now = json_integer(time(NULL));

    fputs(terminal_draws(STDOUT_FILENO) ? CLEAR_SCREEN : invocation->rounds ? "\n" : "", stdout);
    printf("%s, every %d s; Ctrl-C ends it\n\n", format_date(now).text, WATCH_SECONDS);
    json_decref(now);
}

/* Moves it from the reply to its file. */
static enum outcome save_trace(json_t *reply, const struct command *command)
{
    const json_t *trace = json_object_get(reply, "trace");
    struct error error = {.outcome = OUTCOME_OK};

    if (trace && command && command->trace_file &&
        trace_file_write(command->trace_file, trace, &error))
        log_line(LOG_ERR, "%s", error.text);
    if (json_is_true(json_object_get(json_object_get(trace, "otherData"), "cut_short")))
        log_line(LOG_NOTICE, "the trace holds only the first %d spans", TRACE_SPANS);
    json_object_del(reply, "trace");
    return error.outcome;
}

/* Prints and frees the reply, and returns the exit status. */
static int finish(json_t *reply, void *arg)
{
    const struct invocation *invocation = arg;
    const char *problem = json_string_value(json_object_get(reply, "error"));
    json_int_t status = json_integer_value(json_object_get(reply, "exit"));
    enum outcome traced = save_trace(reply, invocation->command);

    if (invocation->arguments.json) {
        char *line = socket_line(reply);

        fputs(line, stdout);
        free(line);
    } else if (invocation->command) {
        if (invocation->command->watch)
            begin_round(invocation);
        print_reply(invocation->command, reply);
    }
    status = flush_output(status >= 0 && status <= OUTCOME_UNSYNCED ? (int)status : OUTCOME_FAILED);
    if (problem && !invocation->arguments.json)
        log_line(LOG_ERR, "%s", problem);
    json_decref(reply);
    return outcome_gravest((int)status, traced);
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

static bool shows_progress(const struct invocation *invocation)
{
    return invocation->command->verb == VERB_JOB && !invocation->command->background &&
           !invocation->arguments.json;
}

/* NULL if the command is to be carried out here. A watch that outlives its daemon keeps off the
 * members, or the next daemon could find them locked. */
static json_t *ask_daemon(struct invocation *invocation, const struct config *config)
{
    const struct command *command = invocation->command;
    json_t *reply = is_always_local(command->verb) ? NULL
                    : shows_progress(invocation)   ? progress_run_remotely(config, command)
                                                   : run_remotely(config, command);
    struct error error;

    invocation->saw_daemon |= reply != NULL;
    if (reply || !(command->verb == VERB_RELOAD || command->verb == VERB_CONTROL ||
                   command->background || invocation->saw_daemon))
        return reply;
    error_fail(&error, "%s needs a daemon, and none listens at %s",
               command->background ? "--background"
               : command->watch    ? "this watch"
                                   : command->name,
               config->socket);
    return error_reply(&error);
}

/* Each run finds the same troubles anew, so a command that is run over and over reports none. */
static void silence_events(struct config *config)
{
    free(config->on_event);
    config->on_event = NULL;
    log_setup(LOG_ERR, false);
}

/* The file is read again, since a status that was carried out here has taken the first copy. */
static int finish_lost_files(json_t *status, void *arg)
{
    struct invocation *invocation = arg;
    struct config config;
    struct error error;
    json_t *reply = load_config(invocation, &config, &error)
                        ? error_reply(&error)
                        : lost_files(invocation->command, &config, status);

    config_free(&config);
    json_decref(status);
    return finish(reply, invocation);
}

/* Only the ranges come from the daemon, whose sandbox may not show it the folder. */
static int name_lost_files(struct invocation *invocation, struct config *config)
{
    char *words[] = {"status", "--", (char *)invocation->command->array};
    struct error error;
    struct command *status = must(command_from_words(words, COUNT_OF(words), &error));
    json_t *reply = run_remotely(config, status);

    silence_events(config);

    int outcome = reply ? finish_lost_files(reply, invocation)
                        : run_locally(config, status, false, finish_lost_files, invocation);

    if (reply)
        config_free(config);
    command_free(status);
    return outcome;
}

static int carry_out(struct invocation *invocation)
{
    struct command *command = invocation->command;
    struct config config;
    struct error error;
    json_t *reply = NULL;

    if (load_config(invocation, &config, &error))
        reply = ask_despite(invocation, &config, &error);
    else if (command->verb == VERB_LOST_FILES)
        return name_lost_files(invocation, &config);
    else if (command->trace_file && trace_file_check(command->trace_file, &config, &error))
        reply = error_reply(&error);
    else
        reply = ask_daemon(invocation, &config);
    if (!reply && (command->watch || command->as_metrics))
        silence_events(&config);
    if (!reply)
        return run_locally(&config, command, shows_progress(invocation), finish, invocation);
    config_free(&config);
    return finish(reply, invocation);
}

/* A watch ends with a signal, when nobody reads it, or if its first round is a mistake. */
static int repeat(struct invocation *invocation)
{
    for (;; invocation->rounds++) {
        int status = carry_out(invocation);

        if (!invocation->command->watch || ferror(stdout) ||
            (status == OUTCOME_USAGE && !invocation->rounds))
            return status;
        sleep(WATCH_SECONDS);
    }
}

/* Both `help sync` and `sync --help` will do. */
static int help(struct invocation *invocation)
{
    const struct arguments *arguments = &invocation->arguments;
    unsigned first = arguments->word_count && !strcmp(arguments->words[0], "help");
    struct error error;

    if (print_help(first < arguments->word_count ? arguments->words[first] : NULL, &error))
        return finish(error_reply(&error), invocation);
    return flush_output(OUTCOME_OK);
}

int main(int argc, char **argv)
{
    struct invocation invocation = {0};
    struct arguments *arguments = &invocation.arguments;
    struct error error;

    process_prepare();
    progress_prepare();
    log_setup(LOG_NOTICE, false);
    if (arguments_parse(arguments, argc, argv, &error))
        return finish(error_reply(&error), &invocation);
    if (arguments->help || (arguments->word_count && !strcmp(arguments->words[0], "help")))
        return help(&invocation);
    if (arguments->version) {
        puts("gpuraid " GPURAID_VERSION);
        return flush_output(OUTCOME_OK);
    }
    invocation.command = command_from_words(arguments->words, arguments->word_count, &error);
    if (!invocation.command)
        return finish(error_reply(&error), &invocation);

    int status = repeat(&invocation);

    command_free(invocation.command);
    return status;
}
