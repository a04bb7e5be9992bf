/* What requests do to the export, whole or in slices (channel.h). Loop thread only. */
#pragma once

#include "daemon/nbd/channel.h"
#include "daemon/nbd/transmission.h"

/* How long a request that could take any time goes on, where it may be stopped early. */
int64_t long_request_time(const struct transmission *transmission);

/* Sets the request's error, and the body of its reply. Waits. */
void perform_request(const struct transmission *transmission, struct transfer *transfer);
/* Makes the next slice of a read its body. Returns 0 or -errno. Waits. */
int read_slice(const struct transmission *transmission, struct transfer *transfer);
/* Makes room for all of a write its body, or for the next slice if it has begun. Waits. */
void make_room_for_write(const struct transmission *transmission, struct transfer *transfer);
/* Writes the whole blocks that have come, carries the rest over, and gives the room back. Waits. */
void write_slice(const struct transmission *transmission, struct transfer *transfer);
void forget_carried(struct transfer *transfer);
