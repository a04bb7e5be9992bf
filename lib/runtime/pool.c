#include "runtime/pool.h"

#include "runtime/util.h"

#include <assert.h>

struct arena {
    struct loop *loop;
    struct pool *pool;
    struct arena *next;
    struct arena *overflow; /* whose memory is the pool's own */
    bool is_overflow;
    uint8_t *memory;
    size_t pages;
    uint16_t *holds;              /* by page; a loan counts as one */
    char apart[CACHE_LINE_BYTES]; /* from the fields above, which any shard reads */
    unsigned loans;
    uint64_t next_ticket, serving;
    struct waiters waiters;
    struct arena *parts[1 + MAX_SHARDS];
};

struct pool {
    struct loop *loop;
    struct arena *arenas;
};

struct pool *pool_new(struct loop *loop)
{
    struct pool *pool = NEW(struct pool, 1);

    pool->loop = loop;
    return pool;
}

void pool_free(struct pool *pool)
{
    for (struct arena *arena = pool->arenas, *next; arena; arena = next) {
        next = arena->next;
        if (arena->is_overflow)
            free(arena->memory);
        free(arena->holds);
        free(arena);
    }
    free(pool);
}

struct arena *pool_add_arena(struct pool *pool, void *memory, size_t bytes)
{
    struct arena *arena = NEW(struct arena, 1);

    assert((uintptr_t)memory % PAGE_BYTES == 0);
    arena->loop = pool->loop;
    arena->pool = pool;
    arena->memory = memory;
    arena->pages = bytes / PAGE_BYTES;
    arena->holds = NEW(uint16_t, arena->pages);
    arena->next = pool->arenas;
    pool->arenas = arena;
    return arena;
}

void arena_add_part(struct arena *arena, unsigned shard, void *memory, size_t bytes)
{
    assert(shard && (shard == 1 || arena->parts[shard - 1]));
    arena->parts[shard] = pool_add_arena(arena->pool, memory, bytes);
}

struct arena *arena_part(struct arena *arena, unsigned shard)
{
    return shard ? arena->parts[shard] : arena;
}

size_t arena_bytes(const struct arena *arena)
{
    return arena->pages * PAGE_BYTES;
}

bool arena_is_awaited(const struct arena *arena)
{
    for (; arena; arena = arena->overflow)
        if (arena->next_ticket != arena->serving)
            return true;
    return false;
}

static void count_holds(struct arena *arena, const void *buffer, size_t bytes, int change)
{
    size_t offset = (uintptr_t)buffer - (uintptr_t)arena->memory;
    size_t end = divide_up(offset + bytes, PAGE_BYTES);

    assert(end <= arena->pages);
    for (size_t page = offset / PAGE_BYTES; page < end; page++) {
        assert(arena->holds[page] + change >= 0);
        arena->holds[page] = (uint16_t)(arena->holds[page] + change);
    }
    if (change < 0)
        loop_wake(&arena->waiters);
}

/* Each try looks from its far end, so that one held page rules out every start before it. */
static void *find_room(const struct arena *arena, size_t pages)
{
    for (size_t start = 0, end; start + pages <= arena->pages; start = end) {
        for (end = start + pages; end > start && !arena->holds[end - 1];)
            end--;
        if (end == start)
            return arena->memory + start * PAGE_BYTES;
    }
    return NULL;
}

void *arena_take(struct arena *arena, size_t bytes)
{
    size_t pages = divide_up(bytes, PAGE_BYTES);
    void *buffer;

    if (pages > arena->pages)
        return NULL;
    for (uint64_t ticket = arena->next_ticket++; arena->serving != ticket;)
        loop_wait(arena->loop, &arena->waiters, NEVER);
    while (!(buffer = find_room(arena, pages)) && arena->loans)
        loop_wait(arena->loop, &arena->waiters, NEVER);
    arena->serving++;
    loop_wake(&arena->waiters);
    if (buffer) {
        arena->loans++;
        count_holds(arena, buffer, bytes, 1);
    }
    return buffer;
}

void *arena_take_surely(struct arena *arena, size_t bytes)
{
    size_t size = arena_bytes(arena);
    void *buffer;

    assert(bytes <= size);
    for (; !(buffer = arena_take(arena, bytes)); arena = arena->overflow)
        if (!arena->overflow) {
            arena->overflow =
                pool_add_arena(arena->pool, must(aligned_alloc(PAGE_BYTES, size)), size);
            arena->overflow->is_overflow = true;
        }
    return buffer;
}

static bool contains(const struct arena *arena, const void *buffer)
{
    return (uintptr_t)buffer - (uintptr_t)arena->memory < arena_bytes(arena);
}

unsigned arena_lender(const struct arena *arena, const void *buffer)
{
    for (unsigned shard = 1; shard <= MAX_SHARDS && arena->parts[shard]; shard++)
        if (contains(arena->parts[shard], buffer))
            return shard;
    return 0;
}

void arena_give(struct arena *arena, void *buffer, size_t bytes)
{
    while (!contains(arena, buffer))
        arena = arena->overflow;
    assert(arena->loans);
    arena->loans--;
    count_holds(arena, buffer, bytes, -1);
}

static struct arena *arena_of(const struct pool *pool, const void *buffer)
{
    for (struct arena *arena = pool->arenas; arena; arena = arena->next)
        if (contains(arena, buffer))
            return arena;
    abort();
}

void pool_hold(struct pool *pool, const void *buffer, size_t bytes)
{
    count_holds(arena_of(pool, buffer), buffer, bytes, 1);
}

void pool_release(struct pool *pool, const void *buffer, size_t bytes)
{
    count_holds(arena_of(pool, buffer), buffer, bytes, -1);
}
