#include "codec/buffers.h"

#include <search.h>

struct buffer {
    uint8_t *memory;
    size_t bytes;
    struct pin *pin; /* NULL for ordinary memory */
};

/* Buffers never overlap each other, so one that compares equal to a byte is the one that has it. */
static int by_address(const void *one, const void *other)
{
    const struct buffer *a = one, *b = other;

    if ((uintptr_t)a->memory + a->bytes <= (uintptr_t)b->memory)
        return -1;
    return (uintptr_t)b->memory + b->bytes <= (uintptr_t)a->memory;
}

/* NULL if no buffer has that byte. */
static struct buffer *find(const struct buffers *buffers, const void *byte)
{
    struct buffer key = {.memory = (uint8_t *)byte, .bytes = 1};
    struct buffer **found = tfind(&key, &buffers->tree, by_address);

    return found ? *found : NULL;
}

void *buffers_add(struct buffers *buffers, size_t bytes)
{
    if (bytes > SIZE_MAX / 2)
        return NULL;

    struct pin *pin = buffers->feeder ? feeder_pin(buffers->feeder, bytes) : NULL;
    uint8_t *memory =
        pin ? pin_memory(pin) : aligned_alloc(PAGE_BYTES, round_up(bytes, PAGE_BYTES));

    if (!memory)
        return NULL;

    struct buffer *buffer = NEW(struct buffer, 1);

    *buffer = (struct buffer){memory, bytes, pin};
    must(tsearch(buffer, &buffers->tree, by_address));
    return memory;
}

bool buffers_has(const struct buffers *buffers, const void *memory)
{
    const struct buffer *buffer = find(buffers, memory);

    return buffer && buffer->memory == memory;
}

void buffers_remove(struct buffers *buffers, const void *memory)
{
    struct buffer *buffer = find(buffers, memory);

    assert(buffer);
    tdelete(buffer, &buffers->tree, by_address);
    if (buffer->pin)
        feeder_unpin(buffers->feeder, buffer->pin);
    else
        free(buffer->memory);
    free(buffer);
}

/* A node of the tree begins with its key. */
void buffers_clear(struct buffers *buffers)
{
    while (buffers->tree)
        buffers_remove(buffers, (*(struct buffer **)buffers->tree)->memory);
}

bool buffers_hold_inputs(const struct buffers *buffers, const struct call *call)
{
    for (unsigned i = 0; i < call->work.inputs; i++) {
        const uint8_t *input = call->work.input[i];
        const struct buffer *buffer = find(buffers, input);

        if (!buffer || !buffer->pin ||
            call->bytes > buffer->bytes - (size_t)(input - buffer->memory))
            return false;
    }
    return true;
}
