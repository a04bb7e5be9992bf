/* What the label says of the copies of the ends. Nothing here waits. */
#pragma once

#include "membership/array.h"

/* Whether the configuration asks for them. */
bool copies_are_wanted(const struct array *array);

/* Whether a metadata device other than `except`, which may be NULL, is known to have a copy of that
 * block. False is not sure. */
bool copies_cover(const struct array *array, unsigned column, uint64_t row,
                  const struct member *except);

struct copies_status {
    enum {
        ENDS_UNKNOWN, /* the array has no label, or no bare data */
        ENDS_OFF,
        ENDS_UNMADE,   /* there are none, or they are outdated */
        ENDS_SHORT,    /* `member` lacks some, for the reason in `shortfall` */
        ENDS_EXPORTED, /* a client may write to the ends at any time, so they are never settled */
        ENDS_KEPT,
    } state;
    bool exist; /* the metadata devices have an area for them */
    uint64_t kept_bytes, wanted_bytes;
    char member[20];
    bool in_meta_file;
    enum shortfall shortfall;
};

struct copies_status copies_describe(const struct array *array);
