#include "daemon/text/fields.h"

#include <string.h>

const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key)) ?: "";
}

long long integer_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

double number_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

bool text_is(const json_t *object, const char *key, const char *text)
{
    return !strcmp(text_at(object, key), text);
}

const struct layout_ops *layout_at(const json_t *object)
{
    enum layout layout = LAYOUTS - 1;

    while (layout && !text_is(object, "layout", layout_of(layout)->name))
        layout--;
    return layout_of(layout);
}
