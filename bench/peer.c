#include "bench/peer.h"

#include "daemon/text/text.h"
#include "engine/matrix.h"
#include "engine/selftest.h"
#include "runtime/loop.h"
#include "runtime/stream.h"
#include "runtime/util.h"

#include <dlfcn.h>
#include <isa-l/erasure_code.h>
#include <isa-l/raid.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <xxhash.h>
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#endif

#define MOST_GAP (PAGE_BYTES + LINE_BYTES)
#define MAX_WAYS 144
#define FINALISTS 8
#define FINALS 4 /* trials of each, in turn, since a machine's speed drifts */

enum order {
    ENCODE_FIRST,
    HASH_FIRST,
    HASH_AND_PREFETCH,
    ORDERS
};
enum call {
    ENCODE,
    ENCODE_AND_STREAM,
    PQ_GEN,
    CALLS
};

struct way {
    size_t piece;
    size_t gap; /* after each block, so that the columns fall in different cache sets */
    enum order order;
    enum call call;
    double score;
};

struct peer {
    unsigned k, m;
    size_t block_size, rows;
    uint8_t *memory; /* row after row */
    uint64_t *sums;
    uint8_t matrix[MAX_PARITY * MAX_DATA], tables[TABLE_BYTES * MAX_PARITY * MAX_DATA];
    struct way way;

    pthread_t threads[MAX_CPU_THREADS];
    unsigned thread_count;
    bool bare;
    size_t first_row;
    int64_t start;
    clock_t cpu_start;
    atomic_bool stopping;
    atomic_size_t *taken; /* rows; on a line of its own */
};

struct hand {
    XXH3_state_t *states[MAX_COLUMNS];
    uint8_t *scratch; /* the outputs' pieces, before they are streamed */
};

static uint8_t *block_at(const struct peer *peer, size_t row, size_t column)
{
    return peer->memory + (row * (peer->k + peer->m) + column) * (peer->block_size + peer->way.gap);
}

/* The input that is read after that of `column` at `offset`. */
static const uint8_t *next_piece(const struct peer *peer, size_t row, size_t column, size_t offset,
                                 size_t piece)
{
    return column + 1 < peer->k ? block_at(peer, row, column + 1) + offset
                                : block_at(peer, row, 0) + offset + piece;
}

static void hash(const struct peer *peer, XXH3_state_t *state, const uint8_t *piece, size_t offset,
                 uint64_t *sum)
{
    if (peer->way.piece == peer->block_size) {
        *sum = XXH3_64bits(piece, peer->block_size);
        return;
    }
    if (!offset)
        XXH3_64bits_reset(state);
    XXH3_64bits_update(state, piece, peer->way.piece);
    if (offset + peer->way.piece == peer->block_size)
        *sum = XXH3_64bits_digest(state);
}

static void do_piece(struct peer *peer, const struct hand *hand, size_t row, size_t offset)
{
    const struct way *way = &peer->way;
    size_t k = peer->k, columns = k + peer->m, early = way->order == ENCODE_FIRST ? 0 : k;
    uint64_t *sums = peer->sums + row * columns;
    uint8_t *pieces[MAX_COLUMNS];

    for (size_t c = 0; c < columns; c++)
        pieces[c] = c >= k && way->call == ENCODE_AND_STREAM
                        ? hand->scratch + (c - k) * (way->piece + LINE_BYTES)
                        : block_at(peer, row, c) + offset;
    for (size_t c = 0; c < early; c++) {
        const uint8_t *next = next_piece(peer, row, c, offset, way->piece);

        for (size_t at = 0; way->order == HASH_AND_PREFETCH && at < way->piece; at += LINE_BYTES)
            __builtin_prefetch(next + at, 0, 2);
        hash(peer, hand->states[c], block_at(peer, row, c) + offset, offset, &sums[c]);
    }
    if (way->call == PQ_GEN)
        pq_gen((int)columns, (int)way->piece, (void **)pieces);
    else
        ec_encode_data((int)way->piece, (int)k, (int)peer->m, peer->tables, pieces, pieces + k);
    for (size_t c = early; c < columns; c++) {
        hash(peer, hand->states[c], pieces[c], offset, &sums[c]);
        if (c >= k && way->call == ENCODE_AND_STREAM)
            stream_copy(block_at(peer, row, c) + offset, pieces[c], way->piece);
    }
}

/* Has every line of the inputs fetched, a page ahead, and streams some of them over the outputs. */
static void move_row(const struct peer *peer, size_t row)
{
    for (size_t offset = 0; offset < peer->block_size; offset += PAGE_BYTES) {
        for (size_t c = 0; c < peer->k; c++) {
            const volatile uint8_t *page = block_at(peer, row, c) + offset;
            const uint8_t *next = next_piece(peer, row, c, offset, PAGE_BYTES);

            for (size_t at = 0; at < PAGE_BYTES; at += LINE_BYTES) {
                __builtin_prefetch(next + at, 0, 2);
                (void)page[at];
            }
        }
        for (size_t o = 0; o < peer->m; o++)
            stream_copy(block_at(peer, row, peer->k + o) + offset,
                        block_at(peer, row, peer->k - 1) + offset, PAGE_BYTES);
    }
}

static void *work(void *arg)
{
    struct peer *peer = arg;
    struct hand hand = {
        .scratch = must(aligned_alloc(LINE_BYTES, peer->m * (peer->way.piece + LINE_BYTES)))};

    for (unsigned c = 0; c < peer->k + peer->m; c++)
        hand.states[c] = must(XXH3_createState());
    do {
        size_t row = (*peer->taken)++ % peer->rows;

        if (peer->bare)
            move_row(peer, row);
        else
            for (size_t offset = 0; offset < peer->block_size; offset += peer->way.piece)
                do_piece(peer, &hand, row, offset);
    } while (!peer->stopping);
    stream_finish();
    for (unsigned c = 0; c < peer->k + peer->m; c++)
        XXH3_freeState(hand.states[c]);
    free(hand.scratch);
    return NULL;
}

/* Each run goes on from the row at which the last stopped, so that none finds its data cached. That
 * row is spoilt first, so that an earlier run's outputs cannot pass for this one's. */
const atomic_size_t *peer_start(struct peer *peer, unsigned threads, bool bare)
{
    peer->bare = bare;
    peer->first_row = *peer->taken;
    fill_with_noise(block_at(peer, peer->first_row % peer->rows, 0),
                    (peer->k + peer->m) * (peer->block_size + peer->way.gap), ~peer->first_row);
    peer->stopping = false;
    peer->start = monotonic_now();
    peer->cpu_start = clock();
    for (peer->thread_count = 0; peer->thread_count < threads; peer->thread_count++)
        if (pthread_create(&peer->threads[peer->thread_count], NULL, work, peer))
            abort();
    return peer->taken;
}

static struct peer_speed halt(struct peer *peer)
{
    peer->stopping = true;
    for (unsigned t = 0; t < peer->thread_count; t++)
        pthread_join(peer->threads[t], NULL);

    double seconds = (double)(monotonic_now() - peer->start) / SECOND;

    return (struct peer_speed){
        (double)((*peer->taken - peer->first_row) * peer->k * peer->block_size) / seconds,
        (double)(clock() - peer->cpu_start) / CLOCKS_PER_SEC / seconds};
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

struct peer_speed peer_stop(struct peer *peer)
{
    struct peer_speed speed = halt(peer);

    if (!peer->bare && !row_is_right(peer, peer->first_row % peer->rows)) {
        fputs("the peer's outputs are wrong\n", stderr);
        exit(1);
    }
    return speed;
}

static void work_for(struct peer *peer, unsigned threads, int64_t duration)
{
    peer_start(peer, threads, false);
    nanosleep(&(struct timespec){duration / SECOND, duration % SECOND}, NULL);
}

struct peer_speed peer_run(struct peer *peer, unsigned threads, int64_t duration)
{
    work_for(peer, threads, duration);
    return peer_stop(peer);
}

static size_t list_ways(const struct peer *peer, struct way *ways)
{
    enum call calls = peer->m == 2 && peer->k > 1 ? CALLS : PQ_GEN;
    size_t count = 0;

    for (size_t piece = peer->block_size; piece >= KIB; piece /= piece > 16 * KIB ? 4 : 2) {
        for (enum order order = 0; order < ORDERS; order++) {
            for (enum call call = 0; call < calls; call++) {
                ways[count++] = (struct way){piece, PAGE_BYTES, order, call, 0};
                ways[count++] = (struct way){piece, MOST_GAP, order, call, 0};
            }
        }
    }
    return count;
}

static int by_score(const void *one, const void *other)
{
    const struct way *a = one, *b = other;

    return (a->score < b->score) - (a->score > b->score);
}

/* Adds a trial's rate to each way's score, and puts the best first. */
static void try_ways(struct peer *peer, struct way *ways, size_t count, unsigned threads,
                     int64_t duration)
{
    for (size_t i = 0; i < count; i++) {
        peer->way = ways[i];
        work_for(peer, threads, duration);
        ways[i].score += halt(peer).rate;
    }
    qsort(ways, count, sizeof *ways, by_score);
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

json_t *peer_tune(struct peer *peer, unsigned threads, int64_t duration)
{
    struct way ways[MAX_WAYS];

    try_ways(peer, ways, list_ways(peer, ways), threads, duration);
    for (unsigned final = 0; final < FINALS; final++)
        try_ways(peer, ways, FINALISTS, threads, duration);
    peer->way = ways[0];
    return json_pack("{si sI sI sb sb sb ss so}", "threads", threads, "gap_bytes",
                     (json_int_t)ways->gap, "piece_bytes", (json_int_t)ways->piece, "hashes_first",
                     ways->order != ENCODE_FIRST, "prefetches", ways->order == HASH_AND_PREFETCH,
                     "streams", ways->call == ENCODE_AND_STREAM, "call",
                     ways->call == PQ_GEN ? "pq_gen" : "ec_encode_data", "library", library_file());
}

struct peer *peer_new(unsigned k, unsigned m, size_t block_size, size_t rows)
{
    struct peer *peer = NEW(struct peer, 1);
    size_t blocks = rows * (k + m), bytes = round_up(blocks * (block_size + MOST_GAP), 2 * MIB);

    *peer = (struct peer){.k = k, .m = m, .block_size = block_size, .rows = rows};
    peer->memory = must(aligned_alloc(2 * MIB, bytes));
    peer->sums = NEW(uint64_t, blocks);
    peer->taken = must(aligned_alloc(LINE_BYTES, LINE_BYTES));
    *peer->taken = 0;
    madvise(peer->memory, bytes, MADV_HUGEPAGE);
    fill_with_noise(peer->memory, bytes, 1);
    matrix_encode(k, m, peer->matrix);
    ec_init_tables((int)k, (int)m, peer->matrix, peer->tables);
    return peer;
}

void peer_free(struct peer *peer)
{
    free(peer->taken);
    free(peer->sums);
    free(peer->memory);
    free(peer);
}
