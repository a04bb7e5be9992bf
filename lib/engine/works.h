/* A queue of works inside an engine. A work's link is free for this until it is posted. */
#pragma once

#include "engine/engine.h"
#include "runtime/util.h"

STAILQ_HEAD(works, completion);

/* NULL if there is none. */
static inline struct work *works_take(struct works *works)
{
    struct completion *first = STAILQ_FIRST(works);

    if (!first)
        return NULL;
    STAILQ_REMOVE_HEAD(works, link);
    return CONTAINER_OF(first, struct work, done);
}

/* Posts them all in one go, so that the loop wakes once. */
static inline void works_post(struct loop *loop, struct works *works)
{
    for (struct work *work; (work = works_take(works));)
        loop_post(loop, &work->done);
}
