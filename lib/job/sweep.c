#include "job/sweep.h"

#include "array/member.h"
#include "array/window.h"
#include "volume/journal.h"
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

/* sync: gives the unprotected rows of an exported array their parity. */

static int protect(struct sweep *sweep, struct span *span, struct counts *counts)
{
    bool *renew = NEW(bool, span->count);

    (void)counts;
    for (unsigned i = 0; i < span->count; i++)
        renew[i] = !row_is_protected(span->array, span_record(span, i));

    int result = members_out(span->array) ? 0 : span_update(span, NULL, 0, renew);

    if (!result && members_out(span->array))
        result = job_fail(sweep->pass.job,
                          "a member of %s is out; bring it back or rebuild it, then sync again",
                          sweep->pass.job->name);
    free(renew);
    return result;
}

static void note_protected(struct pass *pass, uint64_t row)
{
    struct label *label = pass->job->array->label;

    /* Whole pages, so that none comes to lie across the boundary. */
    label->recorded_rows = MAX(label->recorded_rows,
                               row == pass->end ? row : round_down(row, records_per_page(label)));
    if (row == pass->end)
        label->map_bytes = 0;
}

int run_live_sync(struct job *job)
{
    struct array *array = job->array;
    struct label *label = array->label;
    struct sweep sweep = {.pass = {.job = job, .checkpoint = note_protected},
                          .unrecorded_too = true,
                          .visit = protect};

    if (is_striped(array))
        return 0;

    /* Unless rows before the boundary have lost their records, there is nothing to do there. */
    if (array->tally.unsynced_rows <= array->volume->rows - label->recorded_rows &&
        !label->map_bytes)
        sweep.pass.first = label->recorded_rows;
    if (members_out(array) && array->tally.unsynced_rows)
        return job_fail(job, "a member of %s is out; bring it back or rebuild it before a sync",
                        job->name);
    job_accept(job);

    bool resumes = label->job == LABEL_JOB_SYNC;

    if (job_begin_writes(job, LABEL_JOB_SYNC) || sweep_run(&sweep))
        return -1;
    job->resumed_bytes *= resumes;
    label->last_sync = loop_wall(array->loop) / SECOND;
    return 0;
}

/* scrub: fetching checks each block against its record, and then parity is checked against data. */

struct parity_check {
    struct cook cook;
    struct span *span;
    bool *wrong; /* by row */
    bool any;
};

static void plan_parity(struct cook *cook, unsigned i, struct recipe *recipe)
{
    struct parity_check *check = CONTAINER_OF(cook, struct parity_check, cook);
    const struct array *array = check->span->array;

    if (!cook->may_use_device && !check->wrong[i])
        return;
    for (unsigned c = 0; c < array->k; c++)
        if (span_cell(check->span, i, c)->state != CELL_GOOD)
            return;
    for (unsigned c = 0; c < array->columns; c++)
        if (c < array->k)
            recipe_input(recipe, c, span_cell(check->span, i, c)->bytes);
        else
            recipe_output(recipe, c, span_room(check->span, array->m + c, i));
}

static void compare_parity(struct cook *cook, unsigned i, const struct recipe *recipe,
                           const uint64_t *sums)
{
    struct parity_check *check = CONTAINER_OF(cook, struct parity_check, cook);

    check->wrong[i] = false;
    for (unsigned n = 0; n < recipe->outputs; n++) {
        if (sums[recipe->inputs + n] == span_record(check->span, i)[recipe->to[n]].sum)
            continue;
        check->wrong[i] = check->any = true;
        span_cell(check->span, i, recipe->to[n])->faulty |= !cook->may_use_device;
    }
}

static int scrub_span(struct sweep *sweep, struct span *span, struct counts *counts)
{
    const struct array *array = span->array;
    struct parity_check check = {.cook = {.plan = plan_parity,
                                          .done = compare_parity,
                                          .sums_only = true,
                                          .may_use_device = true},
                                 .span = span,
                                 .wrong = NEW(bool, span->count)};

    span->heals = sweep->pass.job->request.repair;
    for (unsigned i = 0; i < span->count; i++) {
        const struct block_record *blocks = span_record(span, i);

        for (unsigned c = 0; c < array->columns; c++)
            span_cell(span, i, c)->wanted =
                row_is_protected(array, blocks) && blocks[array->k].state != BLOCK_UNWRITTEN &&
                (c < array->k || member_at(array, span->first + i, c)->state == MEMBER_OK);
    }

    int result = span_fetch(span);

    if (!result)
        result = span_cook(span, &check.cook);
    check.cook.may_use_device = false;
    if (!result && check.any)
        result = span_cook(span, &check.cook);
    if (!result)
        result = span_mark(span);
    if (!result && check.any && span->heals) {
        result = span_update(span, NULL, 0, check.wrong);
        for (unsigned i = 0; i < span->count; i++)
            for (unsigned c = array->k; check.wrong[i] && c < array->columns; c++)
                span_cell(span, i, c)->healed = span_cell(span, i, c)->faulty;
    }
    sweep_count(span, counts);
    free(check.wrong);
    return result;
}

static void note_scrubbed(struct pass *pass, uint64_t row)
{
    pass->job->array->label->job_row = row < pass->end ? row : 0;
}

int run_live_scrub(struct job *job)
{
    struct array *array = job->array;
    struct cache *cache = &array->volume->cache;
    struct sweep sweep = {.pass = {.job = job, .checkpoint = note_scrubbed}, .visit = scrub_span};

    job_accept(job);
    if (job_begin_writes(job, job->request.repair ? LABEL_JOB_REPAIR : LABEL_JOB_SCRUB) ||
        journal_checkpoint(array->volume))
        return -1;
    cache_drop(array->volume);
    memset(cache->bad_copies, 0, sizeof cache->bad_copies);
    sweep.pass.first = array->label->job_row;
    if (sweep_run(&sweep))
        return -1;

    /* A page with a damaged copy is written again as a matter of course. */
    FOR_EACH_HOME (array, member) {
        job->counts.damaged[member->column] += cache->bad_copies[member->column];
        job->counts.repaired[member->column] += cache->bad_copies[member->column];
        entry_of(array, member)->flags &= ~ENTRY_BAD_RECORDS;
    }
    array->label->last_scrub = loop_wall(array->loop) / SECOND;
    return 0;
}
