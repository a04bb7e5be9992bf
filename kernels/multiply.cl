/*
 * outputs = matrix x sources, over GF(2^8) modulo 0x11d, for any matrix.
 *
 * An element is a sum of powers of 2, so an output is the sum over bits b of 2^b times plane b, the
 * XOR of the sources whose element has bit b set. Gathering the planes takes only AND and XOR, and
 * Horner's rule then needs seven doublings, however many sources there are.
 */

/* Doubles each of 16 bytes: shifts it, and reduces it if its top bit fell out. */
static uint4 twice(uint4 bytes)
{
    return ((bytes & 0x7f7f7f7fu) << 1) ^ (((bytes >> 7) & 0x01010101u) * 0x1du);
}

/*
 * `columns` holds the inputs and then the outputs, end to end. One work-item makes 16 bytes of one
 * output. The range is (256, outputs, pages in a column), so that all the outputs of a page are
 * made at about the same time, and find its sources in the cache.
 */
__kernel __attribute__((reqd_work_group_size(64, 1, 1))) void
multiply(__global uint4 *columns, __global const uchar *matrix, uint sources, uint inputs)
{
    size_t stride = get_global_size(2) * 256, output = get_global_id(1);
    __global uint4 *here = columns + get_global_id(2) * 256 + get_global_id(0);
    uint4 planes[8], sum = 0;

#pragma unroll
    for (int bit = 0; bit < 8; bit++)
        planes[bit] = 0;
    for (uint s = 0; s < sources; s++) {
        uint element = matrix[output * sources + s];
        uint4 bytes = here[s * stride];

#pragma unroll
        for (int bit = 0; bit < 8; bit++)
            planes[bit] ^= bytes & (0u - ((element >> bit) & 1));
    }
#pragma unroll
    for (int bit = 7; bit >= 0; bit--)
        sum = twice(sum) ^ planes[bit];
    here[(inputs + output) * stride] = sum;
}
