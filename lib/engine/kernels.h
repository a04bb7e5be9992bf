/* The texts of kernels/, which the assembler embeds, and what the host must know of them. */
#pragma once

#include "code/matrix.h"

extern const char general_source[], special_source[];

#define GROUP_ITEMS 64
#define GENERAL_WORD_BYTES 16

/* As brief_t in common.cl. */
struct brief {
    uint32_t places[MAX_COLUMNS + MAX_PARITY];
    uint8_t matrix[MAX_PARITY * MAX_DATA];
};

_Static_assert(sizeof(struct brief) == 160 * 4 + 2048, "common.cl has these sizes");
