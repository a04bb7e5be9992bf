#include "array/protection_text.h"

#include "array/member.h"

#include <errno.h>

#define NAMES_BYTES (MAX_DATA * sizeof "data128, ")

static bool is_protected(const struct array *array, const struct member *member)
{
    (void)array;
    return member->write_protected;
}

static bool is_data_device(const struct array *array, const struct member *member)
{
    return is_data(array, member) && member->readable && !member->disk->info.is_file;
}

static json_t *describe(const struct array *array, const char *when, const char *names)
{
    if (array->spec.export)
        return json_sprintf("write-protected%s: %s. Mount the exports, not the disks. To change a "
                            "disk directly, set export = no, run gpuraid reload, and then gpuraid "
                            "release %s MEMBER",
                            when, names, array->word);
    return json_sprintf("write-protected%s, so that a mount is read-only: %s. To change one, first "
                        "run gpuraid release %s MEMBER. For disks in daily use, set export = yes",
                        when, names, array->word);
}

static const char *cause_of(int error)
{
    return error == -EBUSY ? "something has it open for writing, such as a mount or a LUKS mapping"
           : error == -EACCES ? "that takes root, with CAP_SYS_ADMIN"
                              : strerror(-error);
}

json_t *protection_notes(const struct array *array)
{
    json_t *notes = json_array();
    char names[NAMES_BYTES];

    members_list(array, is_protected, names, sizeof names);
    if (names[0])
        json_array_append_new(notes, describe(array, "", names));
    FOR_EACH_DATA (array, member)
        if (member->protection_error)
            json_array_append_new(notes, json_sprintf("%s is not write-protected: %s", member->name,
                                                      cause_of(member->protection_error)));
    return notes;
}

json_t *protection_forecast(const struct array *array)
{
    json_t *notes = json_array();
    char names[NAMES_BYTES];

    members_list(array, is_data_device, names, sizeof names);
    if (names[0])
        json_array_append_new(notes, describe(array, " from the first sync on", names));
    return notes;
}
