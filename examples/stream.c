/*
 * Writes the parity of standard input to standard output. Each stripe is read straight into a
 * buffer of the library's, while earlier stripes are being encoded. Zeros fill out the last.
 *
 *     cc stream.c $(pkg-config --cflags --libs gpuraid) -o stream
 *     ./stream [ENGINE] <data >parity
 */
#include <errno.h>
#include <gpuraid.h>
#include <stdio.h>
#include <string.h>

#define K 8
#define M 2
#define BYTES ((size_t)1 << 20) /* of a column */
#define DEPTH 4

struct stripe {
    void *buffer;    /* the data columns, and then the parity columns */
    uint64_t ticket; /* 0 if it is not being encoded */
};

/* Leaves the ticket 0 at the end of the input. */
static int read_and_submit(struct gpuraid *codec, struct stripe *stripe)
{
    char *buffer = stripe->buffer;
    size_t got = fread(buffer, 1, K * BYTES, stdin);
    void *columns[K + M];

    if (ferror(stdin))
        return -EIO;
    if (!got)
        return 0;
    memset(buffer + got, 0, K * BYTES - got);
    for (size_t c = 0; c < K + M; c++)
        columns[c] = buffer + c * BYTES;
    return gpuraid_submit_encode(codec, (const void *const *)columns, columns + K, BYTES,
                                 &stripe->ticket);
}

static int wait_and_write(struct gpuraid *codec, struct stripe *stripe)
{
    int result = gpuraid_wait(codec, stripe->ticket);

    stripe->ticket = 0;
    if (!result && fwrite((char *)stripe->buffer + K * BYTES, BYTES, M, stdout) != M)
        result = -EIO;
    return result;
}

static int encode_all(struct gpuraid *codec)
{
    struct stripe stripes[DEPTH] = {0};
    int result = 0;

    for (size_t i = 0; i < DEPTH && !result; i++) {
        result = gpuraid_alloc(codec, &stripes[i].buffer, (K + M) * BYTES);
        if (!result)
            result = read_and_submit(codec, &stripes[i]);
    }
    for (size_t i = 0; stripes[i].ticket && !result; i = (i + 1) % DEPTH) {
        result = wait_and_write(codec, &stripes[i]);
        if (!result)
            result = read_and_submit(codec, &stripes[i]);
    }
    return !result && fflush(stdout) ? -EIO : result;
}

int main(int argc, char **argv)
{
    struct gpuraid *codec;
    int result = gpuraid_open(&codec, K, M, argc > 1 ? argv[1] : "auto");

    if (!result) {
        result = encode_all(codec);
        if (gpuraid_fault(codec))
            fprintf(stderr, "the device was dropped: %s\n", gpuraid_fault(codec));
        gpuraid_close(codec); /* which frees the buffers */
    }
    if (result)
        fprintf(stderr, "%s\n", strerror(-result));
    return result ? 1 : 0;
}
