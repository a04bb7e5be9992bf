/* Chooses the thread for a client's request. Main thread only. */
#pragma once

#include "volume/volume.h"

/* Whether a request of that length is to go to the shards of its rows. Does not wait. */
bool route_to_shards(struct volume *volume, uint64_t length, bool reads);
