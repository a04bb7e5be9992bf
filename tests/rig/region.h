/*
 * Page-aligned memory of megabytes, for a simulated process. Thousands of schedules each want the
 * same sizes, and AddressSanitizer's allocator would map and fault them in anew each time. A region
 * that is given back stays poisoned while it waits to be used again. For one thread only.
 */
#pragma once

#include <stddef.h>

void *region_take(size_t bytes);
void region_give(void *region, size_t bytes);
