/* Users' text in JSON. Any thread. */
#pragma once

#include <jansson.h>

/* A JSON string of any bytes. In text that is not UTF-8, bytes above 127 are written as \xNN. */
json_t *text_json(const char *text);

/* Closes a stream from open_memstream(), frees its `text`, and gives that as a JSON string. */
json_t *stream_json(FILE *stream, char *const *text);

#define SHELL_WORD_BYTES(length) (4 * (length) + 3)

/* As one word of a command that a person may paste into a shell: in quotes, if it needs them.
 * `word` has room for SHELL_WORD_BYTES(). */
void quote_for_shell(char *word, const char *text);
