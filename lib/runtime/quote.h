/* Users' text where it could be taken for something else. Any thread. */
#pragma once

#include <stdio.h>

#define SHELL_WORD_BYTES(length) (4 * (length) + 3)

/* As one word of a command that a person may paste into a shell: in quotes, if it needs them.
 * `word` has room for SHELL_WORD_BYTES(). */
void quote_for_shell(char *word, const char *text);

/* Writes it with control characters as \xNN, and returns how many bytes that took. */
int quote_for_terminal(FILE *stream, const char *text);
