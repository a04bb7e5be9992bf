/* What a terminal can do that a pipe or a file cannot. */
#pragma once

#include <stdbool.h>

#define ERASE_LINE "\033[K"
#define CLEAR_SCREEN "\033[H\033[J"

enum colour {
    COLOUR_NONE = 0,
    COLOUR_BAD = 31,
    COLOUR_GOOD = 32,
    COLOUR_DOUBTFUL = 33,
};

/* Whether it is a terminal that can erase what it has shown. */
bool terminal_draws(int fd);
int terminal_columns(int fd);
/* For what follows on standard output, if that draws and NO_COLOR is not set. */
void terminal_colour(enum colour colour);
