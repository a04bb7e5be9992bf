#include "cli/remote.h"

#include "daemon/execute.h"
#include "daemon/socket.h"
#include "daemon/text/text.h"
#include "runtime/log.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

/* For the commands that a daemon which is not stopped or stuck answers within seconds. */
#define QUICK_REPLY_SECONDS 30

/* Whoever may not use the control socket may still be allowed the read-only one. */
static int connect_as_allowed(const char *path)
{
    char read_only[MAX_SOCKET_BYTES + sizeof READ_ONLY_SUFFIX];
    int fd = socket_connect(path);

    if (fd != -EACCES)
        return fd;
    snprintf(read_only, sizeof read_only, "%s" READ_ONLY_SUFFIX, path);
    fd = socket_connect(read_only);
    return fd < 0 ? -EACCES : fd;
}

/* Closes `fd`. Sets `unread` if the other end has gone without reading the request. */
static json_t *converse(int fd, const char *line, bool quick, bool *unread)
{
    struct timeval patience = {.tv_sec = quick ? QUICK_REPLY_SECONDS : 0};
    FILE *stream = must(fdopen(fd, "r"));

    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);

    /* If this fails, the daemon may still have said why. */
    bool unsent = send(fd, line, strlen(line), MSG_NOSIGNAL) < 0;
    json_t *reply = json_loadf(stream, JSON_DISABLE_EOF_CHECK, NULL);

    *unread = !reply && (unsent || (ferror(stream) && errno == ECONNRESET));
    fclose(stream);
    return reply;
}

/* Takes over `words`. systemd closes the socket a moment after the daemon has stopped, so a request
 * that nobody has read is made once more. */
static json_t *ask(const char *path, json_t *words, bool quick)
{
    char *line = socket_line(words);
    int fd = 0;
    bool unread = true;
    json_t *reply = NULL;
    struct error error;

    json_decref(words);
    for (unsigned tries = 0; unread && tries < 2 && (fd = connect_as_allowed(path)) >= 0; tries++)
        reply = converse(fd, line, quick, &unread);
    free(line);
    if (json_is_integer(json_object_get(reply, "exit")))
        return reply;
    json_decref(reply);
    if (fd == -ENOENT || fd == -ENOTDIR || fd == -ECONNREFUSED)
        return NULL;
    if (fd < 0)
        error_fail(&error, "cannot reach the daemon at %s: %s%s", path, strerror(-fd),
                   fd == -EACCES ? "; be root, or for status join the group gpuraid-monitor" : "");
    else
        error_fail(&error, "the daemon at %s did not answer; see its log, and then `status`", path);
    return error_reply(&error);
}

/* Someone who has just put a new disk's path in the file expects the job to use it. */
static void warn_if_outdated(const struct config *config)
{
    json_t *stats = ask(config->socket, json_pack("[s]", "stats"), true);
    const char *theirs = json_string_value(json_object_get(stats, "config_checksum"));

    if (theirs && strtoull(theirs, NULL, 16) != config->checksum)
        log_line(LOG_WARNING,
                 "%s differs from what the daemon has read, and the daemon goes by the latter; "
                 "`gpuraid reload` makes it read its file again",
                 config->file);
    json_decref(stats);
}

json_t *run_remotely(const struct config *config, const struct command *command)
{
    json_t *words = json_array();

    for (size_t i = 0; i < json_array_size(command->words); i++)
        json_array_append_new(words,
                              text_json(json_string_value(json_array_get(command->words, i))));
    if (command->verb == VERB_JOB)
        warn_if_outdated(config);
    return ask(config->socket, words, command->verb == VERB_STATUS || command->verb == VERB_STATS);
}
