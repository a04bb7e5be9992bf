/* The reply to `stats`, as text for people. */
#pragma once

#include <jansson.h>

void print_stats(const json_t *stats);
