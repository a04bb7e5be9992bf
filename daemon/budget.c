#include "daemon/budget.h"

#include "runtime/util.h"

#define MIN_ARENA (4 * MIB)

/* A job needs a row to compute while it reads the next. */
#define MIN_ROWS_IN_MEMORY 2

static uint64_t arena_of(uint64_t share, uint64_t most)
{
    return round_down(MIN(MAX(share, MIN_ARENA), most), PAGE_BYTES);
}

struct budget budget_of(uint64_t memory, bool serving)
{
    struct budget budget = {.metadata = arena_of(memory / 16, 32 * MIB)};

    if (serving) {
        budget.payloads = arena_of(memory / 4, GIB);
        budget.scratch = arena_of(memory / 32 * 3, 384 * MIB);
        budget.caches = memory / 16;
    }
    budget.compute = memory - budget.metadata - budget.payloads - budget.scratch - budget.caches;
    return budget;
}

/* A scrub holds the parity that it read beside the parity that it computed. A volume changes a row
 * with the old and the new bytes of every block at hand. */
static bool fits(const struct array_spec *spec, struct budget budget)
{
    uint64_t block = spec->block_size;

    return budget.compute >= block * (spec->k + 2 * spec->m) * MIN_ROWS_IN_MEMORY &&
           (!is_served(spec) || budget.scratch >= block * (spec->k + spec->m) * 2);
}

uint64_t budget_needed(const struct array_spec *spec, uint64_t memory, bool serving)
{
    while (!fits(spec, budget_of(memory, serving)))
        memory = round_down(memory, MIB) + MIB;
    return memory;
}

unsigned budget_most_shards(const struct array_spec *spec, uint64_t memory, unsigned wanted)
{
    for (wanted = (unsigned)MIN(wanted, memory / 16 / SHARD_BYTES); wanted; wanted--) {
        struct budget budget = budget_of(memory, true);

        budget.compute -= wanted * SHARD_BYTES;
        if (fits(spec, budget))
            break;
    }
    return wanted;
}
