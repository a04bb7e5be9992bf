/*
 * outputs = matrix x sources, for one matrix, which the host spells out as STEPS. It is the method
 * of multiply.cl, but each source is loaded once, and only the set bits of an element cost
 * anything.
 *
 * One work-item makes one word of every output. The range is (words in a page, 1, pages in a
 * column).
 */
#define LOAD(s) const WORD source##s = columns[s * stride + at];
#define ADD(s) sum ^= source##s;
#define TWICE sum = twice(sum);
#define STORE(o)                                                                                   \
    columns[(input_count + o) * stride + at] = sum;                                                \
    sum = 0;

__kernel __attribute__((reqd_work_group_size(64, 1, 1))) void multiply(PARAMETERS)
{
    size_t at = first_word(audit), stride = column_words();
    WORD sum = 0;

    STEPS
}
