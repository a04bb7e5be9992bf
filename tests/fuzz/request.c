/* Any line is either refused in a reply that can be sent, or gives a command that is complete. */
#include "daemon/execute.h"
#include "daemon/socket.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_refusal(const struct error *error)
{
    json_t *reply = error_reply(error);
    char *line = socket_line(reply);

    assert(error->outcome == OUTCOME_USAGE);
    assert(json_string_length(json_object_get(reply, "error")));
    assert(strchr(line, '\n') == line + strlen(line) - 1);
    free(line);
    json_decref(reply);
}

static void check_command(const struct command *command)
{
    assert((command->verb == VERB_JOB) == (command->job.kind != JOB_NONE));
    assert(command->array || (command->verb != VERB_JOB && command->verb != VERB_CONTROL));
    assert((command->verb == VERB_EXAMINE) == (command->path_count > 0));
    assert((command->job.kind == JOB_DESTROY) == (strlen(command->job.uuid) == 36));
    assert(command->job.kind != JOB_FAIL || command->member_count == 1);
    for (unsigned i = 0; i < command->member_count; i++)
        assert(!command->members[i].wipe || command->job.kind == JOB_CREATE ||
               command->job.kind == JOB_REBUILD || command->job.kind == JOB_REPLACE ||
               command->job.kind == JOB_GROW || command->job.kind == JOB_ADD_SPARE);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error;
    struct command *command = command_from_line((const char *)data, size, &error);

    if (command) {
        check_command(command);
        command_free(command);
    } else {
        check_refusal(&error);
    }
    return 0;
}
