#include "cli/terminal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

bool terminal_draws(int fd)
{
    return isatty(fd) && strcmp(getenv("TERM") ?: "", "dumb") != 0;
}

int terminal_columns(int fd)
{
    struct winsize size = {0};

    ioctl(fd, TIOCGWINSZ, &size);
    return size.ws_col ?: 80;
}

void terminal_colour(enum colour colour)
{
    if (terminal_draws(STDOUT_FILENO) && !*(getenv("NO_COLOR") ?: ""))
        printf("\033[%dm", colour);
}
