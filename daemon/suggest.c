#include "daemon/suggest.h"

#include "runtime/util.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <strings.h>

#define LONGEST 64
#define SHORTEST_STEM 3

static bool same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* The fewest letters to add, drop, change or trade with a neighbour. */
static size_t slips_between(const char *a, size_t rows, const char *b, size_t columns)
{
    size_t slips[LONGEST + 1][LONGEST + 1];

    for (size_t i = 0; i <= rows; i++)
        for (size_t j = 0; j <= columns; j++) {
            if (!i || !j) {
                slips[i][j] = i + j;
                continue;
            }
            slips[i][j] = MIN(MIN(slips[i - 1][j], slips[i][j - 1]) + 1,
                              slips[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) &&
                same_letter(a[i - 2], b[j - 1]))
                slips[i][j] = MIN(slips[i][j], slips[i - 2][j - 2] + 1);
        }
    return slips[rows][columns];
}

void suggest(struct suggestion *suggestion, const char *candidate)
{
    /* Dashes are no evidence of likeness: every option has them. */
    const char *word = suggestion->word + strspn(suggestion->word, "-");
    const char *bare = candidate + strspn(candidate, "-");
    size_t length = strlen(word), bare_length = strlen(bare);

    if (length > LONGEST || bare_length > LONGEST)
        return;

    size_t distance = slips_between(word, length, bare, bare_length);
    size_t shared = MIN(length, bare_length);
    bool close = distance <= MAX(length, bare_length) / 3 ||
                 (shared >= SHORTEST_STEM && !strncasecmp(word, bare, shared));

    if (!close || (suggestion->text[0] && distance >= suggestion->distance))
        return;
    suggestion->distance = distance;
    snprintf(suggestion->text, sizeof suggestion->text, " (did you mean %s?)", candidate);
}

void suggest_from(struct suggestion *suggestion, const char *list)
{
    const char *number = suggestion->word + strlen(suggestion->word);

    while (number > suggestion->word && isdigit((unsigned char)number[-1]))
        number--;
    for (size_t length; *(list += strspn(list, ", ")); list += length) {
        char candidate[LONGEST];

        length = strcspn(list, ", ");

        bool numbered = list[length - 1] == 'N';

        snprintf(candidate, sizeof candidate, "%.*s%s", (int)length - numbered, list,
                 !numbered ? ""
                 : *number ? number
                           : "1");
        suggest(suggestion, candidate);
    }
}
