#include "tests/rig/reference.h"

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

void reference_add(uint8_t *sum, unsigned parity, unsigned column, const uint8_t *data,
                   size_t length)
{
    if (!products[1][1])
        for (unsigned i = 0; i < 256 * 256; i++)
            products[i / 256][i % 256] = multiply_slowly(i / 256, i % 256);

    const uint8_t *times = products[coefficient(parity, column)];

    for (size_t i = 0; i < length; i++)
        sum[i] ^= times[data[i]];
}
