/* How `memory` is shared out. Pure; any thread. */
#pragma once

#include "membership/spec.h"
#include "supervisor/supervisor.h"

struct budget {
    uint64_t metadata, compute;
    uint64_t payloads, scratch, caches; /* none unless some array is served */
};

/* The parts add up to `memory`, which is 16 MiB or more. */
struct budget budget_of(uint64_t memory, bool serving);
/* `memory` if the array's rows fit in its budget; else the next whole MiB at which they do. */
uint64_t budget_needed(const struct array_spec *spec, uint64_t memory, bool serving);
