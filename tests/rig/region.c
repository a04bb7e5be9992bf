#include "tests/rig/region.h"

#include "runtime/util.h"

#include <sanitizer/asan_interface.h>

/* Only the older half is used again, so that a pointer which outlives a restart is still caught. */
#define KEPT 16

static struct region {
    void *memory;
    size_t bytes;
} kept[KEPT]; /* the oldest first */

void *region_take(size_t bytes)
{
    for (struct region *region = kept; region < kept + KEPT / 2; region++)
        if (region->memory && region->bytes == bytes) {
            void *memory = region->memory;

            region->memory = NULL;
            ASAN_UNPOISON_MEMORY_REGION(memory, bytes);
            return memory;
        }
    return must(aligned_alloc(PAGE_BYTES, bytes));
}

void region_give(void *region, size_t bytes)
{
    free(kept[0].memory);
    memmove(kept, kept + 1, (KEPT - 1) * sizeof *kept);
    kept[KEPT - 1] = (struct region){region, bytes};
    ASAN_POISON_MEMORY_REGION(region, bytes);
}
