/*
 * XXH3-64 with seed 0, of blocks that are a whole number of KiB.
 *
 * The hash keeps eight 64-bit accumulators. To each it adds a term for every 64-byte stripe, and
 * after every 16 stripes (a chunk) but the last it scrambles them. A chunk's terms do not depend on
 * the accumulators, so a work-group sums 16 chunks at once, and only the scrambling is serial. That
 * keeps a device busy even with a few large blocks.
 */

#define GROUP_CHUNKS 16

/* The specification's default secret, as little-endian words, and its initial accumulators. */
__constant ulong secret[24] = {
    0xbe4ba423396cfeb8ul, 0x1cad21f72c81017cul, 0xdb979083e96dd4deul, 0x1f67b3b7a4a44072ul,
    0x78e5c0cc4ee679cbul, 0x2172ffcc7dd05a82ul, 0x8e2443f7744608b8ul, 0x4c263a81e69035e0ul,
    0xcb00c391bb52283cul, 0xa32e531b8b65d088ul, 0x4ef90da297486471ul, 0xd8acdea946ef1938ul,
    0x3f349ce33f76faa8ul, 0x1d4f0bc7c7bbdcf9ul, 0x3159b4cd4be0518aul, 0x647378d9c97e9fc8ul,
    0xc3ebd33483acc5eaul, 0xeb6313faffa081c5ul, 0x49daf0b751dd0d17ul, 0x9e68d429265516d3ul,
    0xfca1477d58be162bul, 0xce31d07ad1b8f88ful, 0x280416958f3acb45ul, 0x7e404bbbcafbd7aful,
};
__constant ulong initial[8] = {
    0xc2b2ae3dul,         0x9e3779b185ebca87ul, 0xc2b2ae3d27d4eb4ful, 0x165667b19e3779f9ul,
    0x85ebca77c2b2ae63ul, 0x85ebca77ul,         0x27d4eb2f165667c5ul, 0x9e3779b1ul,
};

/* The two words of the secret that start at byte `offset`, which is not a multiple of 8. */
static ulong2 unaligned_secret(uint offset)
{
    uint word = offset / 8;
    ulong shift = offset % 8 * 8;

    return ((ulong2)(secret[word], secret[word + 1]) >> shift) |
           ((ulong2)(secret[word + 1], secret[word + 2]) << (64 - shift));
}

/* What a chunk adds to one of the four pairs of accumulators. */
static ulong2 chunk_terms(__global const ulong2 *chunk, uint pair, bool last)
{
    ulong2 sum = 0;

#pragma unroll
    for (uint stripe = 0; stripe < 16; stripe++) {
        ulong2 words = chunk[stripe * 4 + pair];
        ulong2 key = (ulong2)(secret[stripe + 2 * pair], secret[stripe + 2 * pair + 1]);

        if (last && stripe == 15)
            key = unaligned_secret(121 + 16 * pair);
        key ^= words;
        sum += words.yx + (key & 0xfffffffful) * (key >> 32);
    }
    return sum;
}

static ulong2 scramble(ulong2 accumulators, uint pair)
{
    ulong2 key = (ulong2)(secret[16 + 2 * pair], secret[17 + 2 * pair]);

    return (accumulators ^ (accumulators >> 47) ^ key) * 0x9e3779b1ul;
}

static ulong merge(__local const ulong2 *accumulators, ulong bytes)
{
    ulong hash = bytes * 0x9e3779b185ebca87ul;

    for (uint pair = 0; pair < 4; pair++) {
        ulong2 keyed = accumulators[pair] ^ unaligned_secret(11 + 16 * pair);

        hash += (keyed.x * keyed.y) ^ mul_hi(keyed.x, keyed.y);
    }
    hash = (hash ^ (hash >> 37)) * 0x165667919e3779f9ul;
    return hash ^ (hash >> 32);
}

/* One work-group hashes one block of a column. The range is (64, rows, columns). */
__kernel __attribute__((reqd_work_group_size(64, 1, 1))) void checksum(PARAMETERS)
{
    __local ulong2 terms[GROUP_CHUNKS * 4], accumulators[4];
    size_t number = dealt(get_group_id(2) * get_num_groups(1) + get_group_id(1),
                          get_num_groups(2) * get_num_groups(1), audit);
    uint chunks = block_kib;
    __global const ulong2 *block =
        (__global const ulong2 *)(columns + audit * PAGE_WORDS) + number * chunks * 64;
    uint item = get_local_id(0);

    if (item < 4)
        accumulators[item] = (ulong2)(initial[2 * item], initial[2 * item + 1]);
    for (uint first = 0; first < chunks; first += GROUP_CHUNKS) {
        uint chunk = first + item / 4;

        if (chunk < chunks)
            terms[item] = chunk_terms(block + chunk * 64, item % 4, chunk == chunks - 1);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < 4) {
            ulong2 pair = accumulators[item];

            for (uint c = first; c < min(first + GROUP_CHUNKS, chunks); c++) {
                pair += terms[(c - first) * 4 + item];
                if (c != chunks - 1)
                    pair = scramble(pair, item);
            }
            accumulators[item] = pair;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (item == 0)
        sums[audit + number] = merge(accumulators, (ulong)chunks * 1024);
}
