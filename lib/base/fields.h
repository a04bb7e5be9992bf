/* Reading replies, and making their longer texts. Any thread. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* An object's field, or "" or 0 if it has none of that type. The object may be NULL. */
const char *text_at(const json_t *object, const char *key);
long long integer_at(const json_t *object, const char *key);
double number_at(const json_t *object, const char *key);
bool text_is(const json_t *object, const char *key, const char *text);

/* Closes a stream from open_memstream(), frees its `text`, and gives that as a JSON string. */
json_t *stream_json(FILE *stream, char *const *text);
