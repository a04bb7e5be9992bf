/* The array's state in words. Nothing here waits. */
#pragma once

#include "array/state.h"

#include <inttypes.h>

/* A format and its arguments, for a member that differs by an edit or by damage. */
#define UNKNOWN_ADVICE(array, member)                                                              \
    "if you changed %s, run gpuraid sync %s --changed %s; if not, run gpuraid scrub %s --repair "  \
    "%s",                                                                                          \
        member, array, member, array, member

#define OCCUPIED_ADVICE(array, member)                                                             \
    "%s passed for blank, but may hold something else; check its path, or to overwrite it, run "   \
    "gpuraid rebuild %s --wipe %s",                                                                \
        member, array, member

#define MOUNT_ADVICE(member)                                                                       \
    "%s is missing, since %s; mount it, or if it is gone for good, mount a new one there or "      \
    "change the path in the configuration. If none belongs there, make an empty file at that "     \
    "path",                                                                                        \
        (member)->name, (member)->detail

#define SPLIT_EDIT_ADVICE(array, member)                                                           \
    "part of the edit to %s was saved and overwritten, to restore a member that was out. To keep " \
    "the edit, run gpuraid put-back %s %s, and then run gpuraid sync %s --changed %s; to undo "    \
    "it, "                                                                                         \
    "run gpuraid scrub %s --repair %s",                                                            \
        (member)->name, array, (member)->split_edit, array, (member)->name, array, (member)->name

#define PARTLY_COVERED(array, member, size)                                                        \
    "only the first %" PRIu64                                                                      \
    " bytes of %s are protected; before using the rest, run gpuraid sync %s --changed %s",         \
        size, member, array, member

/* Renews the snapshot and its outcome, and raises an event for each turn for the worse. */
void status_publish(struct array *array);
/* The snapshot before the first assembly has ended. */
json_t *status_unknown(const struct array *array);
/* Whether it has been created and is to be served, but is not. */
bool exports_are_off(const struct array *array);
const char *member_state_word(const struct array *array, const struct member *member);
const char *layout_word(enum layout layout);
/* JSON null without a label. */
json_t *uuid_json(const struct label *label);
/* In the order of the configuration. */
json_t *paths_json(const struct array *array,
                   json_t *(*describe)(const struct array *array, const struct member *member));

#define READ_ONLY_ADVICE(array)                                                                    \
    "the parity of %s cannot be written to (%s), so it can only be checked, and have data "        \
    "members rebuilt; make it writable, or copy it to another disk and change the paths",          \
        (array)->spec.name, strerror(-(array)->read_only)
