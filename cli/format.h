/* Values as people read them. Each returns its text by value, for use inside one printf(). */
#pragma once

#include <jansson.h>
#include <stdint.h>

struct phrase {
    char text[64];
};

struct phrase format_bytes(double bytes);              /* "1.5 GiB" */
struct phrase format_rate(double bytes_a_second);      /* "2.10 GB/s" */
struct phrase format_date(const json_t *unix_seconds); /* local time; "never" for null */

/* Writes text from a file or a label, with control characters escaped, and pads it to `width`. */
void print_text(const char *text, int width);
/* Prints nothing for an empty text. */
void print_line(const char *prefix, const char *text);
/* A JSON string, indented. */
void print_note(const json_t *text);
/* Calls `print` on each item of the list at `key`. */
void print_each(const json_t *object, const char *key, void (*print)(const json_t *item));

/* An object's field, or "" or 0 if it has none of that type. */
const char *text_at(const json_t *object, const char *key);
long long integer_at(const json_t *object, const char *key);
double number_at(const json_t *object, const char *key);
#define bytes_at(object, key) format_bytes(number_at(object, key)).text
#define rate_at(object, key) format_rate(number_at(object, key)).text
