/*
 * Usage: peer K M BLOCK_BYTES TOTAL_BYTES THREADS SECONDS
 *
 * What ISA-L and XXH3 do at their best: parity and checksums from memory to memory, each piece
 * hashed while it is in the cache. It tries every way that it knows, measures the fastest, checks
 * the outputs, and prints JSON.
 */
#include "base/loop.h"
#include "base/text.h"
#include "base/util.h"
#include "code/matrix.h"
#include "engine/selftest.h"

#include <dlfcn.h>
#include <isa-l/erasure_code.h>
#include <isa-l/raid.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <xxhash.h>
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#endif

#define TRIAL_PART 16 /* of SECONDS, for each way */
#define CHECKED_ROWS 4
#define MOST_GAP (PAGE_BYTES + LINE_BYTES)

struct way {
    size_t piece;
    size_t gap;        /* after each block, so that the columns fall in different cache sets */
    bool hashes_first; /* the inputs, before it encodes them */
    bool raid6;        /* pq_gen() in place of ec_encode_data() */
};

struct peer {
    unsigned k, m, threads;
    size_t block_size, rows;
    uint8_t *memory; /* row after row */
    uint64_t *sums;
    uint8_t matrix[MAX_PARITY * MAX_DATA], tables[TABLE_BYTES * MAX_PARITY * MAX_DATA];
    struct way way;
    int64_t deadline;
    atomic_size_t taken; /* rows */
    double rate, cores;
};

static uint8_t *block_at(const struct peer *peer, size_t row, size_t column)
{
    return peer->memory + (row * (peer->k + peer->m) + column) * (peer->block_size + peer->way.gap);
}

static void hash(const struct peer *peer, XXH3_state_t **states, size_t row, size_t offset,
                 unsigned first, unsigned end)
{
    for (unsigned c = first; c < end; c++) {
        uint64_t *sum = &peer->sums[row * (peer->k + peer->m) + c];

        if (peer->way.piece == peer->block_size) {
            *sum = XXH3_64bits(block_at(peer, row, c), peer->block_size);
            continue;
        }
        if (!offset)
            XXH3_64bits_reset(states[c]);
        XXH3_64bits_update(states[c], block_at(peer, row, c) + offset, peer->way.piece);
        if (offset + peer->way.piece == peer->block_size)
            *sum = XXH3_64bits_digest(states[c]);
    }
}

static void do_row(struct peer *peer, XXH3_state_t **states, size_t row)
{
    unsigned columns = peer->k + peer->m, early = peer->way.hashes_first ? peer->k : 0;
    uint8_t *pieces[MAX_COLUMNS];

    for (size_t offset = 0; offset < peer->block_size; offset += peer->way.piece) {
        for (unsigned c = 0; c < columns; c++)
            pieces[c] = block_at(peer, row, c) + offset;
        hash(peer, states, row, offset, 0, early);
        if (peer->way.raid6)
            pq_gen((int)columns, (int)peer->way.piece, (void **)pieces);
        else
            ec_encode_data((int)peer->way.piece, (int)peer->k, (int)peer->m, peer->tables, pieces,
                           pieces + peer->k);
        hash(peer, states, row, offset, early, columns);
    }
}

static void *work(void *arg)
{
    struct peer *peer = arg;
    XXH3_state_t *states[MAX_COLUMNS];

    for (unsigned c = 0; c < MAX_COLUMNS; c++)
        states[c] = must(XXH3_createState());
    do
        do_row(peer, states, peer->taken++ % peer->rows);
    while (monotonic_now() < peer->deadline);
    for (unsigned c = 0; c < MAX_COLUMNS; c++)
        XXH3_freeState(states[c]);
    return NULL;
}

/* Each run goes on from the row at which the last stopped, so that none finds its data cached. */
static void run(struct peer *peer, struct way way, int64_t duration)
{
    pthread_t threads[MAX_CPU_THREADS];
    int64_t start = monotonic_now();
    clock_t cpu_start = clock();
    size_t first = peer->taken;

    peer->way = way;
    peer->deadline = start + duration;
    for (unsigned t = 0; t < peer->threads; t++)
        if (pthread_create(&threads[t], NULL, work, peer))
            abort();
    for (unsigned t = 0; t < peer->threads; t++)
        pthread_join(threads[t], NULL);

    double seconds = (double)(monotonic_now() - start) / SECOND;

    peer->rate = (double)((peer->taken - first) * peer->k * peer->block_size) / seconds;
    peer->cores = (double)(clock() - cpu_start) / CLOCKS_PER_SEC / seconds;
}

static struct way find_best(struct peer *peer, int64_t duration)
{
    unsigned kinds = peer->m == 2 && peer->k > 1 ? 8 : 4;
    struct way best = {0};
    double best_rate = 0;

    for (size_t piece = peer->block_size; piece >= KIB; piece /= piece > 16 * KIB ? 4 : 2) {
        for (unsigned kind = 0; kind < kinds; kind++) {
            run(peer, (struct way){piece, kind & 1 ? MOST_GAP : PAGE_BYTES, kind & 2, kind & 4},
                duration);
            if (peer->rate > best_rate)
                best = peer->way;
            best_rate = MAX(best_rate, peer->rate);
        }
    }
    return best;
}

/* Spoils the rows that the next run begins with. */
static void spoil(struct peer *peer)
{
    for (size_t i = 0; i < CHECKED_ROWS; i++)
        fill_with_noise(block_at(peer, (peer->taken + i) % peer->rows, 0),
                        (peer->k + peer->m) * (peer->block_size + peer->way.gap), ~i);
}

/* By one multiplication at a time. */
static bool row_is_right(const struct peer *peer, size_t row)
{
    bool right = true;

    for (unsigned r = 0; r < peer->m; r++) {
        for (size_t at = 0; at < peer->block_size; at++) {
            uint8_t sum = block_at(peer, row, peer->k + r)[at];

            for (unsigned c = 0; c < peer->k; c++)
                sum ^= gf_mul(peer->matrix[r * peer->k + c], block_at(peer, row, c)[at]);
            right &= !sum;
        }
    }
    for (unsigned c = 0; c < peer->k + peer->m; c++)
        right &= peer->sums[row * (peer->k + peer->m) + c] ==
                 XXH3_64bits(block_at(peer, row, c), peer->block_size);
    return right;
}

static bool parse(struct peer *peer, int64_t *duration, char **words)
{
    peer->k = strtoul(words[0], NULL, 10);
    peer->m = strtoul(words[1], NULL, 10);
    peer->block_size = strtoul(words[2], NULL, 10);
    peer->threads = strtoul(words[4], NULL, 10);
    *duration = (int64_t)(strtod(words[5], NULL) * SECOND);
    if (!matrix_size_valid(peer->k, peer->m) || !work_block_size_valid(peer->block_size))
        return false;
    peer->rows = strtoul(words[3], NULL, 10) / (peer->k + peer->m) / peer->block_size;
    return peer->threads && peer->threads <= MIN(peer->rows, MAX_CPU_THREADS) && *duration > 0;
}

/* The file's name has the version in it. */
static json_t *library_file(void)
{
    Dl_info info = {0};

    dladdr(dlsym(RTLD_DEFAULT, "ec_encode_data"), &info);

    char *path = must(realpath(info.dli_fname, NULL));
    json_t *name = text_json(basename(path));

    free(path);
    return name;
}

int main(int argc, char **argv)
{
    static struct peer peer;
    int64_t duration;

    if (argc != 7 || !parse(&peer, &duration, argv + 1)) {
        fputs("usage: peer K M BLOCK_BYTES TOTAL_BYTES THREADS SECONDS\n", stderr);
        return 2;
    }

    size_t blocks = peer.rows * (peer.k + peer.m),
           bytes = round_up(blocks * (peer.block_size + MOST_GAP), 2 * MIB);

    peer.memory = must(aligned_alloc(2 * MIB, bytes));
    peer.sums = NEW(uint64_t, blocks);
    madvise(peer.memory, bytes, MADV_HUGEPAGE);
    fill_with_noise(peer.memory, bytes, 1);
    matrix_encode(peer.k, peer.m, peer.matrix);
    ec_init_tables((int)peer.k, (int)peer.m, peer.matrix, peer.tables);

    struct way best = find_best(&peer, duration / TRIAL_PART);
    size_t first = peer.taken;

    peer.way = best;
    spoil(&peer);
    run(&peer, best, duration);
    for (size_t row = first; row < MIN(first + CHECKED_ROWS, (size_t)peer.taken); row++) {
        if (!row_is_right(&peer, row % peer.rows)) {
            fputs("peer: the outputs are wrong\n", stderr);
            return 1;
        }
    }

    json_t *report = json_pack("{sf sf si sI sb ss so}", "rate", peer.rate, "cores", peer.cores,
                               "threads", peer.threads, "piece_bytes", (json_int_t)best.piece,
                               "hashes_first", best.hashes_first, "call",
                               best.raid6 ? "pq_gen" : "ec_encode_data", "library", library_file());

    json_dumpf(report, stdout, 0);
    json_decref(report);
    return 0;
}
