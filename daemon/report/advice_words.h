/* The words of the library's advice. Any thread. */
#pragma once

#include "runtime/error.h"

#include <jansson.h>

/* Appends the advice to the error's text, and clears it. */
void error_spell_out(struct error *error);
/* The text with its advice, as a string; JSON null if there is neither. */
json_t *error_json(const struct error *error);
