/* The code, straight from its definition, and sharing nothing with the library. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Adds to `sum` what data column `column` gives to parity `parity`, both from 0. */
void reference_add(uint8_t *sum, unsigned parity, unsigned column, const uint8_t *data,
                   size_t length);

/* sum += factor x data */
void reference_add_multiple(uint8_t *sum, uint8_t factor, const uint8_t *data, size_t length);
