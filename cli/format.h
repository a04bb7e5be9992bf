/* Values as people read them. Main thread only. */
#pragma once

#include "daemon/text/fields.h"
#include "runtime/util.h"

/* Returned by value, for use inside one printf(). */
struct phrase {
    char text[128];
};

struct phrase format_bytes(double bytes);                      /* "1.5 GiB" */
struct phrase format_rate(double bytes_a_second);              /* "2.10 GB/s" */
struct phrase format_date(const json_t *unix_seconds);         /* local time; "never" for null */
struct phrase format_duration(double seconds);                 /* "3 h 20 min" */
struct phrase format_count(long long count, const char *noun); /* "1 block", "2 blocks" */
/* "running, 40% of 2 TiB, 1.10 GB/s, 20 min left", of what progress_json() gives. */
struct phrase format_progress(const json_t *job);
/* " [####......]", in up to `room` columns; empty if those are too few. */
struct phrase format_bar(const json_t *job, int room);

#define bytes_at(object, key) format_bytes(number_at(object, key)).text
#define rate_at(object, key) format_rate(number_at(object, key)).text
