#include "cli/format.h"

#include "base/util.h"

#include <ctype.h>
#include <time.h>

struct phrase format_bytes(double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
    struct phrase phrase;
    size_t unit = 0;

    for (; bytes >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        bytes /= 1024;
    snprintf(phrase.text, sizeof phrase.text, "%.*f %s", bytes == (double)(long long)bytes ? 0 : 1,
             bytes, units[unit]);
    return phrase;
}

struct phrase format_rate(double bytes_a_second)
{
    struct phrase phrase;

    snprintf(phrase.text, sizeof phrase.text, "%.2f GB/s", bytes_a_second / 1e9);
    return phrase;
}

struct phrase format_date(const json_t *unix_seconds)
{
    struct phrase phrase = {"never"};
    time_t time = (time_t)json_number_value(unix_seconds);
    struct tm local;

    if (json_is_number(unix_seconds) && localtime_r(&time, &local))
        strftime(phrase.text, sizeof phrase.text, "%F %T", &local);
    return phrase;
}

void print_text(const char *text, int width)
{
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        width -= printf(iscntrl(*c) ? "\\x%02x" : "%c", *c);
    printf("%*s", MAX(width, 0), "");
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
