/* The code's matrices over GF(2^8). Pure functions; any thread. Columns 0 to k-1 are data, and k to
 * k+m-1 are parity. A matrix is stored row by row, one byte an element. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define MAX_DATA 128
#define MAX_PARITY 16
#define MAX_COLUMNS (MAX_DATA + MAX_PARITY)

static inline bool matrix_size_valid(unsigned k, unsigned m)
{
    return k >= 1 && k <= MAX_DATA && m >= 1 && m <= MAX_PARITY;
}

/* The m by k matrix that makes parity from data. */
void matrix_encode(unsigned k, unsigned m, uint8_t *matrix);

/* The `count` by k matrix that makes the columns `targets` from the k distinct columns `sources`,
 * in the order given. Both may name data and parity. Cheap enough to call for every batch. */
void matrix_decode(unsigned k, const uint8_t *sources, const uint8_t *targets, unsigned count,
                   uint8_t *matrix);
