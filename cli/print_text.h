/* Prints the texts in replies, safely for a terminal. Main thread only. */
#pragma once

#include "daemon/text/fields.h"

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
