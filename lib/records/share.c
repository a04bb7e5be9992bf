#include "records/share.h"

static bool is_used_up(const struct array *array, const struct share *share,
                       const struct arena *arena, size_t bytes)
{
    size_t most = arena_bytes(arena) / (array->env->volumes > 1 ? 2 : 1);

    return share->held && share->held + bytes > (array->env->tuning.share_bytes ?: most);
}

void *share_take(const struct array *array, struct share *share, struct arena *arena, size_t bytes)
{
    lock_take(array->loop, &share->turn);
    while (is_used_up(array, share, arena, bytes)) {
        REACHED(array->env, share_waits);
        loop_wait(array->loop, &share->returned, NEVER);
    }
    share->held += bytes;
    lock_give(&share->turn);
    return arena_take_surely(arena, bytes);
}

void share_give(struct share *share, struct arena *arena, void *buffer, size_t bytes)
{
    arena_give(arena, buffer, bytes);
    share->held -= bytes;
    loop_wake(&share->returned);
}
