/* The two pages by which hosts take turns with an array. docs/format.md gives the bytes. Any
 * thread. */
#pragma once

#include "format/label.h"

/* At the end of the first label's area, which no label reaches. */
#define MARK_OFFSET (LABEL_AREA_BYTES - 12288) /* for job/aliases.c */
#define CLAIM_OFFSET (LABEL_AREA_BYTES - 8192)
#define HEARTBEAT_OFFSET (LABEL_AREA_BYTES - 4096)
#define HOST_BYTES 64

struct heartbeat {
    uint64_t holder; /* a random name, never 0 */
    uint64_t count;
    int64_t lease;
    char host[HOST_BYTES];
};

void heartbeat_encode(const uint8_t *uuid, const struct heartbeat *beat, uint8_t *page);
/* All zeros, unless the page is an intact one of that array. */
struct heartbeat heartbeat_decode(const uint8_t *uuid, const uint8_t *page);
