#include "runtime/quote.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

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

/* Terminals also obey U+0080 to U+009F. */
int quote_for_terminal(FILE *stream, const char *text)
{
    int length = 0;

    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        if (c[0] == 0xc2 && c[1] >= 0x80 && c[1] <= 0x9f)
            length += fprintf(stream, "\\xc2\\x%02x", *++c);
        else
            length += fprintf(stream, iscntrl(*c) ? "\\x%02x" : "%c", *c);
    return length;
}
