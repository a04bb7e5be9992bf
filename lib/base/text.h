/* Users' text in JSON. */
#pragma once

#include <jansson.h>

/* A JSON string of any bytes. In text that is not UTF-8, bytes above 127 are written as \xNN. */
json_t *text_json(const char *text);
