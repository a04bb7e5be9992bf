/*
 * outputs = matrix x sources, for any matrix.
 *
 * An element is a sum of powers of 2, so an output is the sum over bits b of 2^b times plane b, the
 * XOR of the sources whose element has bit b set. Gathering the planes takes only AND and XOR, and
 * Horner's rule then needs seven doublings, however many sources there are.
 *
 * One work-item makes one word of one output. The range is (words in a page, outputs, pages in a
 * column), so that all the outputs of a page are made at about the same time, and find its sources
 * in the cache.
 */
__kernel __attribute__((reqd_work_group_size(64, 1, 1))) void multiply(PARAMETERS)
{
    size_t at = first_word(audit), stride = column_words();
    uint output = get_global_id(1);
    __global const uchar *elements = matrices + audit * MATRIX_BYTES + output * source_count;
    WORD planes[8], sum = 0;

#pragma unroll
    for (int bit = 0; bit < 8; bit++)
        planes[bit] = 0;
    for (uint s = 0; s < source_count; s++) {
        uint element = elements[s];
        WORD bytes = columns[s * stride + at];

#pragma unroll
        for (int bit = 0; bit < 8; bit++)
            planes[bit] ^= bytes & (0u - ((element >> bit) & 1));
    }
#pragma unroll
    for (int bit = 7; bit >= 0; bit--)
        sum = twice(sum) ^ planes[bit];
    columns[(input_count + output) * stride + at] = sum;
}
