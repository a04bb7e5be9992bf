/*
 * Usage: turns CONFIG K M SECONDS ROUNDS
 *
 * The peer and the configured engines take short turns, so that a machine whose speed drifts treats
 * both alike. Each has `memory` to itself. Prints the rates of every round as JSON.
 */
#include "base/cores.h"
#include "bench/drill.h"
#include "bench/peer.h"
#include "daemon/config.h"
#include "engine/seat.h"

#include <stdio.h>

#define BLOCK_BYTES (64 * KIB)
#define TRIAL_PART 6 /* of SECONDS, for each of the peer's ways */

struct contest {
    struct stand stand;
    struct drill drill;
    struct peer *peer;
    unsigned cores;
};

/* What the machine allows when neither side knows of the other: the devices alone, while the peer
 * has all the cores, or all but the one that drives the devices. NULL on error. */
static json_t *side_by_side(struct contest *contest)
{
    double devices = 0, peer = 0;

    for (unsigned threads = MAX(contest->cores - 1, 1); threads <= contest->cores; threads++) {
        struct drill drill = contest->drill;

        drill.rival_rows = peer_start(contest->peer, threads);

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
    return json_pack("{s{sf sf} s{sf sf sf} so}", "peer", "rate", peer.rate, "cores", peer.cores,
                     "gpuraid", "rate", ours.rate, "cores", ours.cores, "cpu_share", ours.cpu_share,
                     "side_by_side",
                     contest->stand.compute->count > 1 ? side_by_side(contest) : json_null());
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

static int hold(struct contest *contest, struct compute_options options, unsigned rounds,
                struct error *error)
{
    const struct drill *drill = &contest->drill;
    size_t rows = options.memory / (drill->k + drill->m) / BLOCK_BYTES;

    if (rows < contest->cores)
        return error_fail(error, "memory must hold a row for each core");
    options.special_bytes = 1;
    if (stand_open(&contest->stand, &options, error))
        return -1;
    contest->peer = peer_new(drill->k, drill->m, BLOCK_BYTES, rows);

    int status = play(contest, rounds);

    peer_free(contest->peer);
    stand_close(&contest->stand);
    return status;
}

int main(int argc, char **argv)
{
    struct contest contest = {.cores = MIN(usable_cores(), MAX_CPU_THREADS)};
    struct config config;
    struct error error;

    if (argc == 6)
        contest.drill = (struct drill){.k = strtoul(argv[2], NULL, 10),
                                       .m = strtoul(argv[3], NULL, 10),
                                       .block_size = BLOCK_BYTES,
                                       .duration = (int64_t)(strtod(argv[4], NULL) * SECOND)};
    if (!matrix_size_valid(contest.drill.k, contest.drill.m) || contest.drill.duration <= 0) {
        fputs("usage: turns CONFIG K M SECONDS ROUNDS\n", stderr);
        return 2;
    }

    int status = config_load(&config, argv[1], &error);

    if (!status) {
        status = hold(&contest, config.compute, strtoul(argv[5], NULL, 10), &error);
        config_free(&config);
    }
    if (status)
        fprintf(stderr, "turns: %s\n", error.text);
    return status != 0;
}
