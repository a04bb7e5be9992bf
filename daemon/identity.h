/* Tells whether two paths lead to one place, even if nothing is there yet. */
#pragma once

#include "device/topology.h"

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

/* What a path leads to: a file, a device, or else a name that is free in a folder. */
struct identity {
    bool known;
    uint64_t filesystem, inode; /* of a device: 0, and its number */
    mode_t type;                /* such as S_IFREG; 0 if nothing is there */
    char free_name[NAME_MAX + 1];
};

/* Blocks. */
struct identity identity_of(const char *given);
/* The same, and finds what holds its bytes, or would. Blocks. */
struct identity identity_with_stack(const char *given, struct stack *stack);
/* False unless both are known. */
bool identity_same(const struct identity *a, const struct identity *b);
