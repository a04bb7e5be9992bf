/* Values as people read them, and printing the fields of replies. Main thread only. */
#pragma once

#include "base/fields.h"
#include "base/util.h"

/* Returned by value, for use inside one printf(). */
struct phrase {
    char text[128];
};

struct phrase format_bytes(double bytes);                      /* "1.5 GiB" */
struct phrase format_rate(double bytes_a_second);              /* "2.10 GB/s" */
struct phrase format_date(const json_t *unix_seconds);         /* local time; "never" for null */
struct phrase format_duration(double seconds);                 /* "3 h 20 min" */
struct phrase format_count(long long count, const char *noun); /* "1 block", "2 blocks" */
/* "running, 40% of 2 TiB, 1.10 GB/s, 20 min left", of what array_progress() gives. */
struct phrase format_progress(const json_t *job);
/* " [####......]", in up to `room` columns; empty if those are too few. */
struct phrase format_bar(const json_t *job, int room);

/* Writes text from a file or a label, with control characters escaped, and pads it to `width`. */
void print_text(const char *text, int width);
/* An array's name and ": ". */
void print_name(const json_t *object, const char *key);
/* Prints nothing for an empty text. */
void print_line(const char *prefix, const char *text);
/* A JSON string, indented. */
void print_note(const json_t *text);
/* Calls `print` on each item of the list at `key`. */
void print_each(const json_t *object, const char *key, void (*print)(const json_t *item));

#define bytes_at(object, key) format_bytes(number_at(object, key)).text
#define rate_at(object, key) format_rate(number_at(object, key)).text
