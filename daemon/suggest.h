/* What a misspelt word was probably meant to be. Any thread. */
#pragma once

#include <stddef.h>

/* Start from `{word}`, offer each candidate, and put `text` into the message. */
struct suggestion {
    const char *word;
    size_t distance; /* of the best so far */
    char text[96];   /* " (did you mean sync?)", or empty if nothing comes close */
};

void suggest(struct suggestion *suggestion, const char *candidate);
/* Offers each of the words in `list`, between commas and spaces. One that ends in N stands for
 * numbered keys, and is offered with the number that the misspelt word ends in. */
void suggest_from(struct suggestion *suggestion, const char *list);
