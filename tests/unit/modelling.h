/* What the two model tests have in common. */
#pragma once

#include "runtime/util.h"
#include "tests/rig/sim.h"
#include "tests/rig/unit.h"

#include <inttypes.h>

struct model_test {
    void (*run)(uint64_t seed, uint64_t *tallies);
    const char *const *tally_names;
    size_t tally_count;
    size_t rare_tallies;      /* so many of the last have a smaller share */
    uint64_t quick_schedules; /* the default; from so many on, every tally must have its share */
    uint64_t replayed_schedules;
};

static inline void run_schedules(const struct model_test *test)
{
    uint64_t first = setting("GPURAID_TEST_SEED", 1);
    uint64_t count = setting("GPURAID_TEST_SCHEDULES", test->quick_schedules);
    uint64_t *tallies = NEW(uint64_t, test->tally_count);

    for (uint64_t seed = first; seed < first + count; seed++)
        test->run(seed, tallies);
    print_message("%9" PRIu64 " schedules, from seed %" PRIu64 "\n", count, first);
    for (size_t i = 0; i < test->tally_count; i++) {
        print_message("%9" PRIu64 " %s\n", tallies[i], test->tally_names[i]);
        if (count >= test->quick_schedules && !getenv("GPURAID_TEST_SHARDS") &&
            !getenv("GPURAID_TEST_RESHAPES"))
            assert_true(tallies[i] >=
                        count / (i + test->rare_tallies < test->tally_count ? 50 : 500));
    }
    free(tallies);
}

static inline void replay_schedules(const struct model_test *test)
{
    uint64_t seed = setting("GPURAID_TEST_SEED", 1);
    uint64_t *first = NEW(uint64_t, test->tally_count), *second = NEW(uint64_t, test->tally_count);

    for (uint64_t i = 0; i < test->replayed_schedules; i++) {
        test->run(seed + i, first);
        test->run(seed + i, second);
    }
    assert_memory_equal(first, second, test->tally_count * sizeof *first);
    free(first);
    free(second);
}
