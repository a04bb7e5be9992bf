#include "job/sweep.h"

#include "array/member.h"
#include "volume/locks.h"

#include <errno.h>

#define CLIENTS_BUSY (100 * MILLISECOND) /* since their last request */
#define MAX_REST SECOND

static int visit_locked(struct sweep *sweep, struct batch *batch)
{
    struct volume *volume = batch->array->volume;
    uint64_t first = batch->rows[0] / volume->group_rows;
    unsigned groups = (unsigned)(batch->rows[batch->count - 1] / volume->group_rows - first + 1);
    struct group_lock **locks = NEW(struct group_lock *, groups);
    struct span span;

    for (unsigned g = 0; g < groups; g++) {
        locks[g] = group_find(volume, first + g);
        group_lock(volume, locks[g], true);
    }

    int result = span_begin(&span, volume, batch->rows[0], batch->count, &batch->slot);

    if (!result)
        result = sweep->visit(sweep, &span, &batch->counts);
    batch->job->read_bytes += span.read_bytes;
    batch->job->written_bytes += span.written_bytes;
    span_end(&span);
    for (unsigned g = 0; g < groups; g++)
        group_unlock(locks[g]);
    free(locks);
    if (result == -ENOSPC)
        return job_fail(
            batch->job,
            "a member of %s is on a full filesystem; make room, then run the command again",
            batch->job->name);
    return result == -EIO ? -1 : result;
}

/* While clients are busy, one batch runs at a time, and then rests as long as it took. */
static int run_batch(struct pass *pass, struct batch *batch)
{
    struct volume *volume = batch->array->volume;
    struct loop *loop = batch->array->loop;

    if (volume->last_request < loop_now(loop) - CLIENTS_BUSY)
        return visit_locked(CONTAINER_OF(pass, struct sweep, pass), batch);
    lock_take(loop, &volume->job_turn);

    int64_t began = loop_now(loop);
    int result = visit_locked(CONTAINER_OF(pass, struct sweep, pass), batch);

    loop_wait(loop, NULL, loop_now(loop) + MIN(loop_now(loop) - began, MAX_REST));
    lock_give(&volume->job_turn);
    return result;
}

static bool skips(struct pass *pass, uint64_t first, uint64_t end)
{
    const struct volume *volume = pass->job->array->volume;

    for (uint64_t row = first; row < end; row = cache_stretch_end(volume, row))
        if (cache_is_recorded(volume, row))
            return false;
    /* A first write that is under way has no record yet. */
    return !CONTAINER_OF(pass, struct sweep, pass)->unrecorded_too &&
           !groups_in_use(volume, first / volume->group_rows, (end - 1) / volume->group_rows);
}

int sweep_run(struct sweep *sweep)
{
    const struct array *array = sweep->pass.job->array;

    sweep->pass.end = array->volume->rows;
    sweep->pass.run = run_batch;
    sweep->pass.skips = skips;
    memset(sweep->pass.reads, true, array->columns);
    return pass_run(&sweep->pass);
}

void sweep_count(const struct span *span, struct counts *counts)
{
    for (unsigned i = 0; i < span->count; i++)
        for (unsigned c = 0; c < span->array->columns; c++) {
            const struct member *member = member_at(span->array, span->first + i, c);

            counts->damaged[member->column] +=
                span_cell(span, i, c)->faulty && member->state == MEMBER_OK;
            counts->repaired[member->column] += span_cell(span, i, c)->healed;
        }
}
