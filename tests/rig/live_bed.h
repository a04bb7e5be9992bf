/* A bed whose array is served. All but live_run() wait. */
#pragma once

#include "tests/rig/bed.h"
#include "volume/export.h"

/* Far more than the timeouts of all members, one after another. */
#define LIVE_PATIENCE (60 * BED_TIMEOUT)

/* As bed_run(), in virtual time. */
void live_run(uint64_t seed, void (*main)(struct bed *bed, void *arg), void *arg);

/* Names the members and spares of a striped array, which it does not make. */
void live_shape_striped(struct bed *bed, unsigned k, unsigned m, unsigned spares,
                        uint32_t block_size, uint32_t chunk_size);
/* The size of a labelled member with room for at least `bytes` of blocks. */
uint64_t live_member_bytes(uint64_t bytes);

/* Starts a process that serves the array. The next status starts the array. */
void live_boot(struct bed *bed, size_t cache_bytes);
/* Every export must be closed, or about to be. */
void live_shut_down(struct bed *bed);

bool live_serving(const struct bed *bed);
bool live_job_running(const struct bed *bed);
void live_wait_for_job(struct bed *bed);
/* Waits its turn behind the jobs that the array starts by itself. */
struct job *live_start_job(struct bed *bed, const struct job_request *request);

int live_write(struct export *export, uint64_t offset, uint32_t length, const uint8_t *bytes);

/* Whether a JSON value is that string. */
bool json_says(const json_t *value, const char *word);
