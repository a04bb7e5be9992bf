/* Which figures of `status` and `stats` are metrics, and under what names. Any thread. */
#pragma once

#include <jansson.h>

/* From those two replies, Prometheus text as a JSON string. */
json_t *metrics_text(const json_t *status, const json_t *stats);
