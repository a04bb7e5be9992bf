#include "daemon/text/path_text.h"

#include "runtime/util.h"

#include <ctype.h>
#include <jansson.h>
#include <stdio.h>

#define OPENING "$'"

/* Anything else would be changed on its way through JSON, or to a terminal. */
static bool is_printable_utf8(const char *path)
{
    json_t *utf8 = json_string(path);
    bool printable = utf8;

    for (const unsigned char *c = (const unsigned char *)path; *c; c++)
        printable &= *c >= ' ' && *c != 0x7f && !(c[0] == 0xc2 && c[1] <= 0x9f);
    json_decref(utf8);
    return printable;
}

/* Outside quotes, '#' and ';' start a comment, and the end may be blank, invisible or a backslash.
 * Returns NULL if no quotes can hold the path either. */
static const char *quote_for(const char *path)
{
    unsigned char last = *path ? (unsigned char)path[strlen(path) - 1] : ' ';

    if (!is_printable_utf8(path))
        return NULL;
    if (!strpbrk(path, "#;") && last > ' ' && last < 0x80 && last != '\\')
        return "";
    if (strchr(path, '\\'))
        return NULL;
    return !strchr(path, '"') ? "\"" : !strchr(path, '\'') ? "'" : NULL;
}

char *path_to_value(const char *path)
{
    const char *quote = quote_for(path);
    char *value = NEW(char, 4 * strlen(path) + sizeof OPENING + 1);
    char *end = stpcpy(value, quote ?: OPENING);

    for (const unsigned char *c = (const unsigned char *)path; *c; c++)
        if (quote || (*c >= ' ' && *c < 0x7f && !strchr("#;'\\", *c)))
            *end++ = (char)*c;
        else
            end += snprintf(end, sizeof "\\x00", "\\x%02x", *c);
    stpcpy(end, quote ?: "'");
    return value;
}

bool path_from_value(char *value)
{
    char *out = value;

    if (!starts_with(value, OPENING))
        return true;

    const char *in = value + strlen(OPENING);

    for (; *in && *in != '\''; in++) {
        if (*in != '\\') {
            *out++ = *in;
            continue;
        }
        if (in[1] != 'x' || !isxdigit((unsigned char)in[2]) || !isxdigit((unsigned char)in[3]))
            return false;
        *out = (char)strtoul((char[]){in[2], in[3], '\0'}, NULL, 16);
        if (!*out++)
            return false;
        in += 3;
    }
    *out = '\0';
    return in[0] == '\'' && !in[1];
}
