/* ISA-L's tables for a matrix, kept so that the next product with that matrix need not make them.
 */
#pragma once

#include "engine/engine.h"

/* Empty while `sources` is 0. */
struct tables {
    unsigned sources, outputs;
    uint8_t matrix[MAX_PARITY * MAX_DATA];
    uint8_t bytes[TABLE_BYTES * MAX_PARITY * MAX_DATA];
};

/* The tables of the `outputs` by `sources` matrix, made in `kept` unless they are there already. */
uint8_t *tables_in(struct tables *kept, unsigned sources, unsigned outputs, const uint8_t *matrix);

/* The tables of a work that has outputs, from a cache that each thread allocates at its first call.
 * They are valid until that thread's next call. */
uint8_t *tables_of_work(const struct work *work);
