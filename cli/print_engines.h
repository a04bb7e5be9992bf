/* The replies to `devices` and `bench`, as text for people. */
#pragma once

#include <jansson.h>

void print_devices(const json_t *reply);
void print_bench(const json_t *report);
