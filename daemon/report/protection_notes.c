#include "daemon/report/array_json.h"
#include "daemon/text/text.h"
#include "policy/protection.h"

#include <errno.h>
#include <jansson.h>

static void add_summary(json_t *notes, const struct protection_status *status, const char *array,
                        const char *when, const char *names)
{
    char word[SHELL_WORD_BYTES(MAX_NAME_BYTES)];

    quote_for_shell(word, array);
    if (names[0] && status->exported)
        json_array_append_new(
            notes,
            json_sprintf(
                "write-protected%s: %s. Mount the exports, not the disks. To change a disk "
                "directly, set export = no, run gpuraid reload, and then gpuraid release %s MEMBER",
                when, names, word));
    else if (names[0])
        json_array_append_new(
            notes, json_sprintf(
                       "write-protected%s, so that a mount is read-only: %s. To change one, first "
                       "run gpuraid release %s MEMBER. For disks in daily use, set export = yes",
                       when, names, word));
}

static const char *cause_of(int error)
{
    return error == -EBUSY ? "something has it open for writing, such as a mount or a LUKS mapping"
           : error == -EACCES ? "that takes root, with CAP_SYS_ADMIN"
                              : strerror(-error);
}

json_t *protection_notes(const struct protection_status *status, const char *array)
{
    json_t *notes = json_array();

    add_summary(notes, status, array, "", status->protected);
    if (status->lifted[0])
        json_array_append_new(
            notes,
            json_sprintf(status->served
                             ? "not write-protected while served: %s. A mount is refused, but a "
                               "direct write is not, and bypasses parity: use only the exports"
                             : "not write-protected while gpuraid writes there: %s",
                         status->lifted));
    for (unsigned c = 0; c < MAX_DATA; c++)
        if (status->errors[c])
            json_array_append_new(notes, json_sprintf("data%u is not write-protected: %s", c + 1,
                                                      cause_of(status->errors[c])));
    return notes;
}

json_t *protection_forecast(const struct protection_status *status, const char *array)
{
    json_t *notes = json_array();

    add_summary(notes, status, array,
                status->exported ? " from the first sync on, except while served"
                                 : " from the first sync on",
                status->devices);
    return notes;
}
