#include "daemon/text/text.h"

#include "runtime/util.h"

#include <ctype.h>
#include <stdio.h>

json_t *text_json(const char *text)
{
    json_t *string = json_string(text);

    if (string)
        return string;

    char *escaped = NEW(char, 4 * strlen(text) + 1);
    size_t length = 0;

    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        length += (size_t)snprintf(escaped + length, 5, *c > 127 ? "\\x%02x" : "%c", *c);
    string = json_string(escaped);
    free(escaped);
    return string;
}

json_t *stream_json(FILE *stream, char *const *text)
{
    fclose(stream);

    json_t *string = text_json(*text);

    free(*text);
    return string;
}

void quote_for_shell(char *word, const char *text)
{
    bool plain = *text;

    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        plain &= *c > 127 || isalnum(*c) || strchr("_-+.,:@%/", *c);
    if (!plain)
        *word++ = '\'';
    for (; *text; text++)
        if (*text == '\'')
            word = stpcpy(word, "'\\''");
        else
            *word++ = *text;
    if (!plain)
        *word++ = '\'';
    *word = '\0';
}
