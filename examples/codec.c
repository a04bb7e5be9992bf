/*
 * Protects four columns with two of parity, damages two, finds them, and gets them back.
 *
 *     cc codec.c $(pkg-config --cflags --libs gpuraid) -o codec && ./codec [ENGINE]
 */
#include <gpuraid.h>
#include <stdio.h>
#include <string.h>

enum {
    K = 4,
    M = 2,
    BYTES = 4096
};

static char blocks[K + M][BYTES] = {"north", "east", "south", "west"};

static int damage_and_restore(struct gpuraid *codec)
{
    void *columns[K + M];
    uint64_t before[K + M], after[K + M];
    unsigned lost[K + M], count = 0;
    int result;

    for (unsigned c = 0; c < K + M; c++)
        columns[c] = blocks[c];
    result = gpuraid_encode(codec, (const void *const *)columns, columns + K, BYTES);
    if (!result)
        result = gpuraid_checksum(codec, blocks, BYTES, K + M, before);

    memset(blocks[0], 0, BYTES);
    blocks[2][1] ^= 1;

    if (!result)
        result = gpuraid_checksum(codec, blocks, BYTES, K + M, after);
    if (result)
        return result;
    for (unsigned c = 0; c < K + M; c++)
        if (before[c] != after[c])
            lost[count++] = c;
    return gpuraid_decode(codec, columns, lost, count, BYTES);
}

int main(int argc, char **argv)
{
    struct gpuraid *codec;
    int result = gpuraid_open(&codec, K, M, argc > 1 ? argv[1] : "auto");

    if (!result) {
        result = damage_and_restore(codec);
        if (!result)
            printf("%s: %s %s %s %s\n", gpuraid_engine(codec), blocks[0], blocks[1], blocks[2],
                   blocks[3]);
        if (gpuraid_fault(codec))
            fprintf(stderr, "the device was dropped: %s\n", gpuraid_fault(codec));
        gpuraid_close(codec);
    }
    if (result)
        fprintf(stderr, "%s\n", strerror(-result));
    return result ? 1 : 0;
}
