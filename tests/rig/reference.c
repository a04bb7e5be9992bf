#include "tests/rig/reference.h"

#include "runtime/util.h"

#define EACH_BYTE UINT64_C(0x0101010101010101)

/* Many bytes at once, since a sanitizer's checks cost the same for one byte as for these. */
typedef uint64_t stretch __attribute__((vector_size(256)));

static uint8_t products[256][256];

static uint8_t multiply_slowly(unsigned a, unsigned b)
{
    unsigned product = 0;

    for (; b; b >>= 1, a = a << 1 ^ (a & 0x80 ? 0x11d : 0))
        product ^= b & 1 ? a : 0;
    return (uint8_t)product;
}

static uint8_t power_of_two(unsigned exponent)
{
    uint8_t power = 1;

    while (exponent--)
        power = products[power][2];
    return power;
}

static uint8_t divide(uint8_t dividend, uint8_t divisor)
{
    uint8_t quotient = 0;

    while (products[divisor][quotient] != dividend)
        quotient++;
    return quotient;
}

static uint8_t coefficient(unsigned parity, unsigned column)
{
    if (parity < 2)
        return parity ? power_of_two(column) : 1;

    uint8_t y = power_of_two(parity - 1);

    return divide(1 ^ y, divide(1, power_of_two(column)) ^ y);
}

/* multiply_slowly(), for each byte of a stretch. */
static void add_stretch(uint8_t *sum, unsigned factor, const uint8_t *data, size_t length)
{
    stretch total = {0}, term = {0};

    memcpy(&total, sum, length);
    memcpy(&term, data, length);
    for (; factor > 1; factor >>= 1) {
        stretch tops = term & 0x80 * EACH_BYTE;

        if (factor & 1)
            total ^= term;
        term = (term ^ tops) << 1 ^ ((tops - (tops >> 7)) & 0x1d * EACH_BYTE);
    }
    if (factor)
        total ^= term;
    memcpy(sum, &total, length);
}

void reference_add_multiple(uint8_t *sum, uint8_t factor, const uint8_t *data, size_t length)
{
    for (size_t at = 0; at < length; at += sizeof(stretch))
        add_stretch(sum + at, factor, data + at, MIN(length - at, sizeof(stretch)));
}

void reference_add(uint8_t *sum, unsigned parity, unsigned column, const uint8_t *data,
                   size_t length)
{
    if (!products[1][1])
        for (unsigned i = 0; i < 256 * 256; i++)
            products[i / 256][i % 256] = multiply_slowly(i / 256, i % 256);
    reference_add_multiple(sum, coefficient(parity, column), data, length);
}
