#include "job/sweep.h"

#include "array/marks.h"
#include "array/member.h"
#include "array/status.h"
#include "volume/journal.h"
#include "volume/locks.h"

#include <errno.h>

#define CLIENTS_BUSY (100 * MILLISECOND) /* since their last request */
#define MAX_REST SECOND

static struct sweep *sweep_of(struct pass *pass)
{
    return CONTAINER_OF(pass, struct sweep, pass);
}

/* A member whose rebuild cannot go on waits for the operator, or the daemon would start the rebuild
 * again and again, and keep those of other members from ending. */
static int refuse(struct job *job, const struct refusal *refusal)
{
    const struct member *member = refusal->member;
    struct faults faults = {0};

    if (refusal->occupied)
        return job_fail(job, OCCUPIED_ADVICE(job->name, member->name));
    job_fail(job, PARTLY_UNSAVED_TEXT(member, &refusal->error));
    if (member->state == MEMBER_REBUILDING) {
        member_leave_behind(job->array, member, ENTRY_FAILED);
        faults.blocks[member->column] = -ECANCELED;
        faults_settle(job->array, &faults);
    }
    return -1;
}

static int visit_locked(struct pass *pass, struct batch *batch)
{
    struct sweep *sweep = sweep_of(pass);
    struct volume *volume = batch->array->volume;
    uint64_t first = batch->rows[0] / volume->group_rows;
    unsigned groups = (unsigned)(batch->rows[batch->count - 1] / volume->group_rows - first + 1);
    struct group_lock **locks = NEW(struct group_lock *, groups);
    struct span span;
    struct refusal refusal = {0};

    for (unsigned g = 0; g < groups; g++) {
        locks[g] = group_find(volume, first + g);
        group_lock(volume, locks[g], true);
    }

    int result = span_begin(&span, volume, batch->rows[0], batch->count, &batch->slot);

    span.refusal = &refusal;
    span.no_save = batch->job->request.no_save;
    if (!result)
        result = sweep->visit(sweep, &span, &batch->counts);
    batch->job->read_bytes += span.read_bytes;
    batch->job->written_bytes += span.written_bytes;
    span_end(&span);
    for (unsigned g = 0; g < groups; g++)
        group_unlock(locks[g]);
    free(locks);
    if (refusal.member)
        return refuse(batch->job, &refusal);
    if (result == -ENOSPC)
        return job_fail(
            batch->job,
            "a member of %s is on a full filesystem; make room, then run the command again",
            batch->job->name);
    return result == -EIO ? -1 : result;
}

/* While clients are busy, one batch runs at a time, and then rests as long as it took. It holds no
 * slot meanwhile, since other arrays' jobs and clients' writes need those. */
static bool take_turn(struct pass *pass)
{
    struct volume *volume = pass->job->array->volume;
    struct loop *loop = pass->job->loop;

    /* A rebuild changes every page of records that it passes, faster than the watcher stores them.
     */
    while (volume->cache.dirty_count > volume->cache.limit && !journal_checkpoint(volume))
        continue;
    if (volume->last_request < loop_now(loop) - CLIENTS_BUSY)
        return false;
    lock_take(loop, &volume->job_turn);
    sweep_of(pass)->turn_began = loop_now(loop);
    return true;
}

static void end_turn(struct pass *pass)
{
    struct loop *loop = pass->job->loop;
    int64_t took = loop_now(loop) - sweep_of(pass)->turn_began;

    loop_wait(loop, NULL, loop_now(loop) + MIN(took, MAX_REST));
    lock_give(&pass->job->array->volume->job_turn);
}

static uint64_t rows_to_read(struct pass *pass, uint64_t first, uint64_t end)
{
    const struct volume *volume = pass->job->array->volume;
    uint64_t rows = 0;

    if (sweep_of(pass)->unrecorded_too)
        return end - first;
    for (uint64_t row = first, next; row < end; row = next) {
        next = MIN(cache_stretch_end(volume, row), end);
        rows += cache_is_recorded(volume, row) ? next - row : 0;
    }
    return rows;
}

static bool skips(struct pass *pass, uint64_t first, uint64_t end)
{
    const struct volume *volume = pass->job->array->volume;

    if (sweep_of(pass)->marked_only)
        return !zone_is_marked(pass->job->array, first);
    /* A first write that is under way has no record yet. */
    return !rows_to_read(pass, first, end) &&
           !groups_in_use(volume, first / volume->group_rows, (end - 1) / volume->group_rows);
}

int sweep_run(struct sweep *sweep)
{
    const struct array *array = sweep->pass.job->array;

    sweep->pass.end = array->volume->rows;
    sweep->pass.run = visit_locked;
    sweep->pass.rows_to_read = rows_to_read;
    sweep->pass.take_turn = take_turn;
    sweep->pass.end_turn = end_turn;
    sweep->pass.skips = skips;
    memset(sweep->pass.reads, true, array->columns);
    return pass_run(&sweep->pass);
}

void sweep_count(const struct span *span, struct counts *counts)
{
    for (unsigned i = 0; i < span->count; i++)
        for (unsigned c = 0; c < span->array->columns; c++) {
            const struct member *member = member_at(span->array, span->first + i, c);
            const struct cell *cell = span_cell(span, i, c);

            counts->unknown[member->column] += cell->undecided;
            counts->damaged[member->column] +=
                cell->faulty && !cell->undecided && member->state == MEMBER_OK;
            counts->repaired[member->column] += cell->healed;
        }
}
