/* The reply to lost-files, and the way to it, as text. */
#pragma once

#include <jansson.h>

void print_lost_files(const json_t *reply);
/* Points to the command, if an array's status or a job's report lists any range. */
void print_lost_files_hint(const json_t *object, const char *array);
