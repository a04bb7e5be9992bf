#include "records/share.h"

static bool is_used_up(const struct array *array, const struct holding *holding,
                       const struct arena *arena, size_t bytes)
{
    size_t most = arena_bytes(arena) / (array->env->volumes > 1 ? 2 : 1);

    return holding->held && holding->held + bytes > (array->env->tuning.share_bytes ?: most);
}

static void claim(const struct array *array, struct holding *holding, const struct arena *arena,
                  size_t bytes)
{
    lock_take(array->loop, &holding->turn);
    while (is_used_up(array, holding, arena, bytes)) {
        REACHED(array->env, share_waits);
        loop_wait(array->loop, &holding->returned, NEVER);
    }
    holding->held += bytes;
    lock_give(&holding->turn);
}

static void unclaim(struct holding *holding, size_t bytes)
{
    holding->held -= bytes;
    loop_wake(&holding->returned);
}

void *share_take(const struct array *array, struct share *share, struct arena *arena, size_t bytes)
{
    unsigned shard = loop_shard(array->loop);

    if (shard && bytes <= arena_bytes(arena_part(arena, shard))) {
        claim(array, &share->by_shard[shard], arena_part(arena, shard), bytes);

        void *buffer = arena_take(arena_part(arena, shard), bytes);

        if (buffer)
            return buffer;
        unclaim(&share->by_shard[shard], bytes);
    }
    loop_exclusive(array->loop);
    claim(array, &share->by_shard[0], arena, bytes);
    return arena_take_surely(arena, bytes);
}

void share_give(struct share *share, struct arena *arena, void *buffer, size_t bytes)
{
    unsigned shard = arena_lender(arena, buffer);

    arena_give(arena_part(arena, shard), buffer, bytes);
    unclaim(&share->by_shard[shard], bytes);
}
