/* A loop with a virtual clock and seeded randomness, on which a seed replays exactly. */
#pragma once

#include "runtime/loop.h"

#include <stddef.h>

/* Something that a simulated disk or engine will finish. `completion.run` is the owner's. */
struct occurrence {
    struct completion completion;
    int64_t when;
    TAILQ_ENTRY(occurrence) link;
};

struct sim {
    struct loop_host host;
    struct loop *loop;
    uint64_t state;
    int64_t now;
    TAILQ_HEAD(occurrences, occurrence) future; /* soonest first */
};

/* A failure of require(), an abort or a crash prints `seed` from now on. With `real_time` the loop
 * keeps the real clock, so that real engines can post to it, and nothing is delayed. */
struct sim *sim_new(uint64_t seed, bool real_time);
void sim_free(struct sim *sim);

uint64_t sim_below(struct sim *sim, uint64_t limit);
bool sim_one_in(struct sim *sim, unsigned odds);
void sim_fill(struct sim *sim, void *bytes, size_t length);

/* Runs it after a random delay, so that those in flight together finish in any order. */
void sim_schedule(struct sim *sim, struct occurrence *occurrence);
/* Both wait: for a time, and until nothing is scheduled. */
void sim_sleep(struct sim *sim, int64_t duration);
void sim_drain(struct sim *sim);

/* A number from the environment. */
uint64_t setting(const char *name, uint64_t otherwise);

/* Prints a line if GPURAID_TEST_TRACE is at least `level`. */
enum trace_level {
    TRACE_STEPS = 1,
    TRACE_REQUESTS,
};
bool tracing(enum trace_level level);
void trace(enum trace_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Ends the process, since a broken simulation cannot be unwound. */
_Noreturn void sim_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define require(condition, ...) ((condition) ? (void)0 : sim_fail(__VA_ARGS__))
