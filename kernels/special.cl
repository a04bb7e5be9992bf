/*
 * outputs = matrix x sources, for one matrix, which the host spells out as STEPS. It is the method
 * of multiply.cl, but each source is loaded once, and only the set bits of an element cost
 * anything.
 *
 * One work-item makes one word of every output. The range is (words in a page, 1, pages in a
 * column).
 */
#define LOAD(s) const WORD source##s = inputs[place(brief, s) + at];
#define ADD(s) sum ^= source##s;
#define TWICE sum = twice(sum);
#define STORE(o)                                                                                   \
    outputs[place(brief, input_count + o) + at] = sum;                                             \
    sum = 0;

__kernel __attribute__((reqd_work_group_size(64, 1, 1))) void multiply(PARAMETERS)
{
    size_t at = get_global_id(2) * get_global_size(0) + get_global_id(0);
    WORD sum = 0;

    STEPS
}
