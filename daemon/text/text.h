/* Users' text in JSON. Any thread. */
#pragma once

#include <jansson.h>

/* A JSON string of any bytes. In text that is not UTF-8, bytes above 127 are written as \xNN. */
json_t *text_json(const char *text);

/* Closes a stream from open_memstream(), frees its `text`, and gives that as a JSON string. */
json_t *stream_json(FILE *stream, char *const *text);
