/* The texts of kernels/, which the assembler embeds, and what the host must know of them. */
#pragma once

#include "engine/matrix.h"

#include <stddef.h>

extern const char general_source[], special_source[];

#define GROUP_ITEMS 64
#define GENERAL_WORD_BYTES 16

#define MATRIX_BYTES ((size_t)MAX_PARITY * MAX_DATA)

_Static_assert(MATRIX_BYTES == 2048, "common.cl has this size");
