/* What an array has done since this process took it on. Anyone may add to these. Loop thread
 * only. */
#pragma once

#include "device/disk.h"
#include "engine/trace.h"
#include "membership/spec.h"

/* Of one member, in this process. */
struct block_counters {
    uint64_t damaged, repaired, rebuilt;
};

enum client_kind {
    CLIENT_READ,
    CLIENT_WRITE,
    CLIENT_ZERO, /* or trim */
    CLIENT_KINDS,
};

struct client_counters {
    uint64_t bytes, errors;
    struct histogram latency;
};

struct array_counters {
    struct disk_counters disks[MAX_PATHS]; /* by path, as is the next */
    struct block_counters blocks[MAX_PATHS];
    struct client_counters clients[CLIENT_KINDS];
    uint64_t on_shards; /* of those requests */
    char apart[CACHE_LINE_BYTES];
    _Atomic int64_t stage_time[TRACKS]; /* requests overlap, so the sums can outrun the clock */
};
