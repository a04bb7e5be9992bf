/* How `memory` is shared out. Pure; any thread. */
#pragma once

#include "membership/spec.h"
#include "supervisor/supervisor.h"

struct budget {
    uint64_t metadata, compute;
    uint64_t payloads, scratch, caches; /* none unless some array is served */
    unsigned shards;                    /* each has SHARD_BYTES */
};

#define SHARD_METADATA_BYTES MIB
#define SHARD_BYTES (3 * MIB) /* the rest is scratch */

/* The parts add up to `memory`, which is 16 MiB or more. */
struct budget budget_of(uint64_t memory, bool serving);
/* `memory` if the array's rows fit in its budget; else the next whole MiB at which they do. */
uint64_t budget_needed(const struct array_spec *spec, uint64_t memory, bool serving);
/* How many of `wanted` shards can take their room from that for computing: a 16th of `memory` at
 * most, and nothing that the array's rows need. */
unsigned budget_most_shards(const struct array_spec *spec, uint64_t memory, unsigned wanted);
