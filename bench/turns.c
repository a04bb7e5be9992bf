/*
 * Usage: turns CONFIG K M MILLISECONDS ROUNDS
 *
 * The peer and the configured engines take short turns, so that a machine whose speed drifts treats
 * both alike. Each has `memory` to itself. Prints the rates of every round as JSON.
 */
#include "bench/peer.h"
#include "daemon/bench/drill.h"
#include "daemon/config.h"
#include "daemon/quantity.h"
#include "engine/instance.h"
#include "runtime/cores.h"

#include <stdio.h>

#define BLOCK_BYTES (64 * KIB)
#define MAX_MILLISECONDS 600000
#define MAX_ROUNDS 1000
#define TRIAL_PART 6 /* of a turn, for each of the peer's ways */

struct contest {
    struct stand stand;
    struct drill drill;
    struct peer *peer;
    unsigned cores;
};

/* Shows how cores and devices slow each other with no scheduler between them: the devices work
 * alone, while the peer has all the cores, or all but one if that gives more. NULL on error. */
static json_t *side_by_side(struct contest *contest, bool bare)
{
    double devices = 0, peer = 0;

    for (unsigned threads = MAX(contest->cores - 1, 1); threads <= contest->cores; threads++) {
        struct drill drill = contest->drill;

        drill.rival_rows = peer_start(contest->peer, threads, bare);

        int status = drill_run(&contest->stand, &drill);

        peer_stop(contest->peer);
        if (status)
            return NULL;
        if (drill.rate + drill.rival_rate > devices + peer) {
            devices = drill.rate;
            peer = drill.rival_rate;
        }
    }
    return json_pack("{sf sf}", "devices", devices, "peer", peer);
}

static json_t *play_round(struct contest *contest)
{
    struct drill ours = contest->drill;
    struct peer_speed peer = peer_run(contest->peer, contest->cores, ours.duration);

    if (drill_run(&contest->stand, &ours))
        return NULL;

    bool has_device = contest->stand.compute->count > 1;

    return json_pack("{s{sf sf} s{sf sf sf} so so}", "peer", "rate", peer.rate, "cores", peer.cores,
                     "gpuraid", "rate", ours.rate, "cores", ours.cores, "cpu_share", ours.cpu_share,
                     "side_by_side", has_device ? side_by_side(contest, false) : json_null(),
                     "bare_side_by_side", has_device ? side_by_side(contest, true) : json_null());
}

static int play(struct contest *contest, unsigned count)
{
    int64_t duration = contest->drill.duration;
    json_t *one_core = peer_tune(contest->peer, 1, duration / TRIAL_PART);
    struct peer_speed speed = peer_run(contest->peer, 1, duration);
    json_t *rounds = json_array();
    json_t *report = json_pack("{so so so}", "one_core", one_core, "all_cores",
                               peer_tune(contest->peer, contest->cores, duration / TRIAL_PART),
                               "rounds", rounds);
    int status = 0;

    json_object_update_new(one_core,
                           json_pack("{sf sf}", "rate", speed.rate, "cores", speed.cores));
    while (count-- && !status)
        status = json_array_append_new(rounds, play_round(contest));
    if (!status)
        json_dumpf(report, stdout, 0);
    json_decref(report);
    return status;
}

static int hold(struct contest *contest, const struct compute_options *options, unsigned rounds,
                struct error *error)
{
    const struct drill *drill = &contest->drill;
    size_t rows = options->memory / (drill->k + drill->m) / BLOCK_BYTES;

    if (rows < contest->cores)
        return error_fail(error, "memory must hold a row for each core");
    if (stand_open(&contest->stand, options, error))
        return -1;
    contest->peer = peer_new(drill->k, drill->m, BLOCK_BYTES, rows);

    int status = play(contest, rounds);

    peer_free(contest->peer);
    stand_close(&contest->stand);
    return status;
}

/* 0 if it is not a number up to `most`. */
static unsigned number(const char *word, unsigned most)
{
    uint64_t value;

    return quantity_parse(word, QUANTITY_COUNT, 1, most, &value) ? value : 0;
}

int main(int argc, char **argv)
{
    struct contest contest = {.cores = MIN(usable_cores(), MAX_CPU_THREADS)};
    struct config config;
    struct error error;
    unsigned rounds = argc == 6 ? number(argv[5], MAX_ROUNDS) : 0;

    if (rounds)
        contest.drill = (struct drill){.k = number(argv[2], MAX_DATA),
                                       .m = number(argv[3], MAX_PARITY),
                                       .block_size = BLOCK_BYTES,
                                       .duration = number(argv[4], MAX_MILLISECONDS) * MILLISECOND};
    if (!matrix_size_valid(contest.drill.k, contest.drill.m) || !contest.drill.duration) {
        fputs("usage: turns CONFIG K M MILLISECONDS ROUNDS\n", stderr);
        return 2;
    }

    int status = config_load(&config, argv[1], &error);

    if (!status) {
        status = hold(&contest, &config.compute, rounds, &error);
        config_free(&config);
    }
    if (status)
        fprintf(stderr, "turns: %s\n", error.text);
    return status != 0;
}
