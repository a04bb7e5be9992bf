/* A path as the value of a setting. Whatever bytes it has, it is read back the same. Any thread. */
#pragma once

#include <stdbool.h>

#define MAX_LINE_BYTES 1000 /* of a setting, without its comment; iniparser stops at 1024 */

/* An absolute path as it is, in quotes, or else as $'...'. Always UTF-8. Release it with free(). */
char *path_to_value(const char *path);
/* Decodes $'...' in place, and leaves any other value alone. False if it is malformed. */
bool path_from_value(char *value);
