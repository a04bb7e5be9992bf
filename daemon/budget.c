#include "daemon/budget.h"

#include "base/util.h"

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

uint64_t budget_needed(const struct array_spec *spec, uint64_t memory, bool serving)
{
    /* A scrub holds the parity that it read beside the parity that it computed. */
    uint64_t rows = MIN_ROWS_IN_MEMORY * (uint64_t)(spec->k + 2 * spec->m) * spec->block_size;

    while (budget_of(memory, serving).compute < rows)
        memory = round_down(memory, MIB) + MIB;
    return memory;
}
