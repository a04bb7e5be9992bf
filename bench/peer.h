/*
 * What ISA-L and XXH3 do at their best: parity and checksums from memory to memory, each piece
 * hashed while it is in the cache. One thread makes all the calls.
 */
#pragma once

#include <jansson.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct peer;

struct peer_speed {
    double rate;  /* data bytes a second */
    double cores; /* the whole process's CPU time over the time that passed */
};

/* Over `rows` rows of noise, of which there must be one for each thread. */
struct peer *peer_new(unsigned k, unsigned m, size_t block_size, size_t rows);
void peer_free(struct peer *peer);

/* Tries every way that it knows, each for `duration`, keeps the fastest, and describes it. */
json_t *peer_tune(struct peer *peer, unsigned threads, int64_t duration);

/* It works on threads of its own until it is stopped. Returns its count of rows. If `bare`,
 * it computes nothing, and only reads and writes as many bytes as the work would. */
const atomic_size_t *peer_start(struct peer *peer, unsigned threads, bool bare);
/* Ends the program, with status 1, if it computed wrong outputs. */
struct peer_speed peer_stop(struct peer *peer);
struct peer_speed peer_run(struct peer *peer, unsigned threads, int64_t duration);
