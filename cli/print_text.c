#include "cli/print_text.h"

#include "runtime/log.h"
#include "runtime/util.h"

void print_text(const char *text, int width)
{
    width -= quote_for_terminal(stdout, text);
    printf("%*s", MAX(width, 0), "");
}

void print_name(const json_t *object, const char *key)
{
    print_text(text_at(object, key), 0);
    fputs(": ", stdout);
}

void print_line(const char *prefix, const char *text)
{
    if (!*text)
        return;
    fputs(prefix, stdout);
    print_text(text, 0);
    putchar('\n');
}

void print_each(const json_t *object, const char *key, void (*print)(const json_t *item))
{
    const json_t *items = json_object_get(object, key);

    for (size_t i = 0; i < json_array_size(items); i++)
        print(json_array_get(items, i));
}

void print_note(const json_t *text)
{
    print_line("  ", json_string_value(text) ?: "");
}
