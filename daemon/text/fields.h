/* Reading the fields of replies. Any thread. */
#pragma once

#include "layout/layout.h"

#include <jansson.h>
#include <stdbool.h>

/* An object's field, or "" or 0 if it has none of that type. The object may be NULL. */
const char *text_at(const json_t *object, const char *key);
long long integer_at(const json_t *object, const char *key);
double number_at(const json_t *object, const char *key);
bool text_is(const json_t *object, const char *key, const char *text);

/* The layout that the object's "layout" names. Without one it is inplace. */
const struct layout_ops *layout_at(const json_t *object);
