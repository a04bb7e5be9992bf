/* What the kernels share. The host puts this before each program. */

/* How many bytes a work-item multiplies at a time. */
#ifndef WORD
#define WORD uint4
#endif

#define PAGE_BYTES 4096
#define MATRIX_BYTES 2048 /* MAX_PARITY * MAX_DATA */

/*
 * Every kernel takes these. `columns` has the inputs and then the outputs, end to end.
 *
 * `audit` is 1 in the run that checks an earlier one, and else 0. A bad memory cell or a bad core
 * must not spoil both runs alike. So an audit finds its columns, its matrix and its sums one place
 * further on, and deals its pages and blocks to the work-groups in the opposite order.
 */
#define PARAMETERS                                                                                 \
    __global WORD *columns, __global const uchar *matrices, __global ulong *sums,                  \
        uint input_count, uint source_count, uint block_kib, uint audit

#define PAGE_WORDS (PAGE_BYTES / sizeof(WORD))

/* Which of `count` pages or blocks the work-group numbered `group` takes. */
static size_t dealt(size_t group, size_t count, uint audit)
{
    return audit ? count - 1 - group : group;
}

/* For a multiplication: the work-item's word of the first column, and the words in a column. */
static size_t first_word(uint audit)
{
    return (audit + dealt(get_global_id(2), get_global_size(2), audit)) * PAGE_WORDS +
           get_global_id(0);
}

static size_t column_words(void)
{
    return get_global_size(2) * PAGE_WORDS;
}

/* Doubles each byte in GF(2^8) modulo 0x11d: shifts it, and reduces it if its top bit fell out. */
static WORD twice(WORD bytes)
{
    return ((bytes & 0x7f7f7f7fu) << 1) ^ (((bytes >> 7) & 0x01010101u) * 0x1du);
}
