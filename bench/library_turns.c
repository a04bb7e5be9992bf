/*
 * Usage: library_turns DEVICE K M MILLISECONDS ROUNDS
 *
 * Codecs of libgpuraid take short turns, so that a machine whose speed drifts treats them alike.
 * First "auto" and "cpu" encode columns of each size in ordinary memory. Then DEVICE, which is
 * "gpu" or "opencl:P.D", and "auto" are kept full from the library's buffers, in turn with the bare
 * link. Prints the rates of every round as JSON. Wrong parity or a dropped device ends it with
 * status 1.
 */
#include "daemon/bench/link.h"
#include "daemon/quantity.h"
#include "engine/selftest.h"
#include "gpuraid.h"

#include <errno.h>
#include <isa-l/erasure_code.h>
#include <jansson.h>
#include <stdio.h>
#include <time.h>

#define MAX_MILLISECONDS 600000
#define MAX_ROUNDS 1000
#define LEAST_COLUMN (4 * KIB)
#define MOST_COLUMN (16 * MIB)
#define STREAM_ROUNDS 5 /* which together last as long as one size's */
#define STREAM_DEPTH 6
#define STREAM_INPUT (16 * MIB) /* of one call */

struct contest {
    unsigned k, m, rounds;
    int64_t duration;
    uint8_t *right[MAX_COLUMNS]; /* data, and its parity; a call uses the start of each */
};

/* The columns of the calls that a codec has pending at once. */
struct player {
    struct gpuraid *codec;
    size_t bytes;
    unsigned depth; /* 1 for gpuraid_encode() */
    void *columns[STREAM_DEPTH][MAX_COLUMNS];
};

static void require(bool holds, const char *complaint)
{
    if (holds)
        return;
    fprintf(stderr, "library_turns: %s\n", complaint);
    exit(1);
}

/* A byte at a time, unlike the library. */
static void make_right_columns(struct contest *contest)
{
    static uint8_t matrix[MAX_PARITY * MAX_DATA], products[256];

    matrix_encode(contest->k, contest->m, matrix);
    for (unsigned c = 0; c < contest->k + contest->m; c++)
        contest->right[c] = NEW(uint8_t, MOST_COLUMN);
    for (unsigned c = 0; c < contest->k; c++) {
        fill_with_noise(contest->right[c], MOST_COLUMN, c);
        for (unsigned r = 0; r < contest->m; r++) {
            for (unsigned byte = 0; byte < 256; byte++)
                products[byte] = gf_mul(matrix[r * contest->k + c], byte);
            for (size_t at = 0; at < MOST_COLUMN; at++)
                contest->right[contest->k + r][at] ^= products[contest->right[c][at]];
        }
    }
}

/* Returns how many calls it made. Small ones go several to a reading of the clock. */
static size_t encode_until(const struct contest *contest, const struct player *player, int64_t end)
{
    size_t calls = 0,
           between_clocks = player->depth > 1 ? player->depth : divide_up(64 * KIB, player->bytes);
    uint64_t tickets[STREAM_DEPTH] = {0}, *ticket = tickets;
    int status = 0;

    do {
        for (size_t i = 0; i < between_clocks; i++, calls++) {
            void *const *columns = player->columns[calls % player->depth];
            const void *const *data = (const void *const *)columns;

            ticket = &tickets[calls % player->depth];
            if (player->depth == 1)
                status |= gpuraid_encode(player->codec, data, columns + contest->k, player->bytes);
            else
                status |= gpuraid_wait(player->codec, *ticket)
                              ?: gpuraid_submit_encode(player->codec, data, columns + contest->k,
                                                       player->bytes, ticket);
        }
    } while (monotonic_now() < end);
    require(!status && !gpuraid_wait(player->codec, *ticket), "a call failed");
    return calls;
}

/* The parity is spoilt first, so that an earlier turn's cannot pass for this one's. */
static json_t *take_turn(const struct contest *contest, const struct player *player,
                         int64_t duration)
{
    for (unsigned d = 0; d < player->depth; d++)
        for (unsigned c = contest->k; c < contest->k + contest->m; c++)
            memset(player->columns[d][c], 0xee, player->bytes);

    clock_t cpu_start = clock();
    int64_t start = monotonic_now();
    size_t calls = encode_until(contest, player, start + duration);
    double seconds = (double)(monotonic_now() - start) / SECOND;
    double cpu_seconds = (double)(clock() - cpu_start) / CLOCKS_PER_SEC;

    for (unsigned d = 0; d < player->depth; d++)
        for (unsigned c = contest->k; c < contest->k + contest->m; c++)
            require(!memcmp(player->columns[d][c], contest->right[c], player->bytes),
                    "the parity is wrong");
    require(!gpuraid_fault(player->codec), gpuraid_fault(player->codec));
    return json_pack("{sf sf sf}", "bytes", (double)(calls * contest->k * player->bytes), "seconds",
                     seconds, "cpu_seconds", cpu_seconds);
}

/* Both codecs have the same memory, and each goes first in every other round. */
static json_t *play_size(const struct contest *contest, struct gpuraid *const codecs[2],
                         size_t bytes)
{
    struct player player = {.bytes = bytes, .depth = 1};
    json_t *turns[] = {json_array(), json_array()};

    for (unsigned c = 0; c < contest->k + contest->m; c++)
        player.columns[0][c] = memcpy(must(malloc(bytes)), contest->right[c], bytes);
    for (unsigned turn = 0; turn < 2 * contest->rounds; turn++) {
        unsigned side = (turn + turn / 2) % 2;

        player.codec = codecs[side];
        json_array_append_new(turns[side], take_turn(contest, &player, contest->duration));
    }
    for (unsigned c = 0; c < contest->k + contest->m; c++)
        free(player.columns[0][c]);
    return json_pack("{sI so so}", "column_bytes", (json_int_t)bytes, "auto", turns[0], "cpu",
                     turns[1]);
}

/* The codec frees the buffers when it is closed. */
static void equip_for_streaming(const struct contest *contest, struct player *player,
                                struct gpuraid *codec)
{
    size_t bytes = round_down(STREAM_INPUT / contest->k, PAGE_BYTES),
           columns = contest->k + contest->m;

    *player = (struct player){.codec = codec, .bytes = bytes, .depth = STREAM_DEPTH};
    for (unsigned d = 0; d < STREAM_DEPTH; d++) {
        void *buffer = NULL;

        require(!gpuraid_alloc(codec, &buffer, columns * bytes), "there is no memory for buffers");
        for (size_t c = 0; c < columns; c++)
            player->columns[d][c] = memcpy((uint8_t *)buffer + c * bytes, contest->right[c], bytes);
    }
}

static const struct device_info *find_device(const struct device_list *list, const char *engine,
                                             const char *name)
{
    for (const struct device_info *info = list->devices; info < list->devices + list->count; info++)
        if (strcmp(engine, "gpu") == 0 ? strcmp(info->name, name) == 0
                                       : strcmp(info->address, engine) == 0)
            return info;
    return NULL;
}

/* Null if the engine is "gpu", and there is none. */
static json_t *play_streams(const struct contest *contest, const char *engine,
                            struct gpuraid *automatic)
{
    static struct player players[2];
    struct gpuraid *codec;
    struct device_list list;
    struct error error;
    int status = gpuraid_open(&codec, contest->k, contest->m, engine);

    if (status == -ENODEV && strcmp(engine, "gpu") == 0)
        return json_null();
    require(!status, "DEVICE cannot be opened");
    platform_list(&list);
    equip_for_streaming(contest, &players[0], codec);
    equip_for_streaming(contest, &players[1], automatic);

    const struct device_info *info = find_device(&list, engine, gpuraid_engine(codec));
    const struct link_load load = {.up_bytes = contest->k * players->bytes,
                                   .down_bytes = contest->m * players->bytes,
                                   .batches = STREAM_DEPTH,
                                   .duration = contest->duration * contest->rounds / STREAM_ROUNDS};
    json_t *link = json_array(), *turns[] = {json_array(), json_array()};

    require(info, "DEVICE is not an OpenCL device");
    for (unsigned round = 0; round < STREAM_ROUNDS; round++) {
        double rate = link_rate(info, &load, &error);

        require(rate > 0, error.text);
        json_array_append_new(link, json_real(rate));
        for (size_t side = 0; side < 2; side++)
            json_array_append_new(turns[side], take_turn(contest, &players[side], load.duration));
    }
    gpuraid_close(codec);
    return json_pack("{ss ss sI si so so so}", "name", info->name, "kind",
                     engine_kind_name(info->kind), "column_bytes", (json_int_t)players->bytes,
                     "depth", STREAM_DEPTH, "link", link, "device", turns[0], "auto", turns[1]);
}

static void play(const struct contest *contest, const char *engine)
{
    struct gpuraid *codecs[2];
    json_t *sizes = json_array();

    require(!gpuraid_open(&codecs[0], contest->k, contest->m, "auto") &&
                !gpuraid_open(&codecs[1], contest->k, contest->m, "cpu"),
            "a codec cannot be opened");
    for (size_t bytes = LEAST_COLUMN; bytes <= MOST_COLUMN; bytes *= 2)
        json_array_append_new(sizes, play_size(contest, codecs, bytes));

    json_t *report = json_pack("{ss so so}", "auto_device", gpuraid_engine(codecs[0]), "sizes",
                               sizes, "stream", play_streams(contest, engine, codecs[0]));

    json_dumpf(report, stdout, 0);
    json_decref(report);
    gpuraid_close(codecs[0]);
    gpuraid_close(codecs[1]);
}

/* 0 if it is not a number up to `most`. */
static unsigned number(const char *word, unsigned most)
{
    uint64_t value;

    return quantity_parse(word, QUANTITY_COUNT, 1, most, &value) ? value : 0;
}

int main(int argc, char **argv)
{
    struct contest contest = {0};

    if (argc == 6)
        contest = (struct contest){.k = number(argv[2], MAX_DATA),
                                   .m = number(argv[3], MAX_PARITY),
                                   .duration = number(argv[4], MAX_MILLISECONDS) * MILLISECOND,
                                   .rounds = number(argv[5], MAX_ROUNDS)};
    if (!matrix_size_valid(contest.k, contest.m) || !contest.duration || !contest.rounds) {
        fputs("usage: library_turns DEVICE K M MILLISECONDS ROUNDS\n", stderr);
        return 2;
    }
    make_right_columns(&contest);
    play(&contest, argv[1]);
    for (unsigned c = 0; c < contest.k + contest.m; c++)
        free(contest.right[c]);
    return 0;
}
