/* What the kernels share. The host puts this before each program. */

/* How many bytes a work-item multiplies at a time. */
#ifndef WORD
#define WORD uint4
#endif

#define PAGE_BYTES 4096
#define PLACES 160 /* MAX_COLUMNS + MAX_PARITY */

typedef struct {
    uint places[PLACES]; /* the page at which each input, and then each output, begins */
    uchar matrix[2048];  /* outputs by sources */
} brief_t;

/* Every kernel takes these. `inputs` and `outputs` may be one buffer. */
#define PARAMETERS                                                                                 \
    __global const WORD *inputs, __global WORD *outputs, __global const brief_t *brief,            \
        __global ulong *sums, uint input_count, uint source_count, uint block_kib

/* Where a column begins, in words. */
static size_t place(__global const brief_t *brief, uint column)
{
    return (size_t)brief->places[column] * (PAGE_BYTES / sizeof(WORD));
}

/* Doubles each byte in GF(2^8) modulo 0x11d: shifts it, and reduces it if its top bit fell out. */
static WORD twice(WORD bytes)
{
    return ((bytes & 0x7f7f7f7fu) << 1) ^ (((bytes >> 7) & 0x01010101u) * 0x1du);
}
