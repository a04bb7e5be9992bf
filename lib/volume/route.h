/* Chooses the thread for a client's request. Main thread only. */
#pragma once

#include "runtime/ranges.h"
#include "volume/volume.h"

/* The shard for a request of that length on those rows, or 0 for the main thread. Does not wait. */
unsigned route_request(struct volume *volume, struct range rows, uint64_t length);
