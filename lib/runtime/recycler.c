#include "runtime/recycler.h"

#include "runtime/util.h"

#include <sanitizer/asan_interface.h>

/* What one thread takes, another may give, so a recycler could grow without end. */
#define MOST_IDLE_BYTES (4 * MIB)

struct recycled {
    struct recycled *next;
};

/* 64, 96, 128, 192 and so on, up to 192 KiB. Anything larger is rare, and is not kept. */
static size_t size_of(unsigned list)
{
    return (size_t)(list % 2 ? 96 : 64) << list / 2;
}

static unsigned list_for(size_t bytes)
{
    unsigned list = 0;

    while (list < RECYCLER_SIZES && size_of(list) < bytes)
        list++;
    return list;
}

void *recycler_take(struct recycler *recycler, size_t bytes)
{
    unsigned list = list_for(bytes);

    if (list == RECYCLER_SIZES)
        return must(malloc(bytes));

    struct recycled *memory = recycler->idle[list];

    if (!memory)
        return must(malloc(size_of(list)));
    ASAN_UNPOISON_MEMORY_REGION(memory, bytes);
    recycler->idle[list] = memory->next;
    recycler->idle_bytes -= size_of(list);
    return memory;
}

/* The link stays readable, so that LeakSanitizer can follow it. */
void recycler_give(struct recycler *recycler, void *memory, size_t bytes)
{
    unsigned list = list_for(bytes);
    struct recycled *given = memory;

    if (list == RECYCLER_SIZES || recycler->idle_bytes >= MOST_IDLE_BYTES) {
        free(memory);
        return;
    }
    given->next = recycler->idle[list];
    recycler->idle[list] = given;
    recycler->idle_bytes += size_of(list);
    ASAN_POISON_MEMORY_REGION(given + 1, size_of(list) - sizeof *given);
}

void recycler_empty(struct recycler *recycler)
{
    for (unsigned list = 0; list < RECYCLER_SIZES; list++)
        while (recycler->idle[list])
            free(recycler_take(recycler, size_of(list)));
}
