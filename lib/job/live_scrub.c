/* scrub of a volume: checks each block against its record, and then parity against data. */
#include "array/marks.h"
#include "array/member.h"
#include "job/sweep.h"
#include "volume/cook.h"
#include "volume/journal.h"
#include "volume/update.h"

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

    if (cook->device == DEVICE_NEVER && !check->wrong[i])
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
        span_cell(check->span, i, recipe->to[n])->faulty |= cook->device == DEVICE_NEVER;
    }
}

static int scrub_span(struct sweep *sweep, struct span *span, struct counts *counts)
{
    const struct array *array = span->array;

    if (array->dropped)
        return job_fail(
            sweep->pass.job,
            "a member of %s has gone, and its rebuild comes first; scrub again after that",
            array->spec.name);

    struct parity_check check = {.cook = {.plan = plan_parity,
                                          .done = compare_parity,
                                          .sums_only = true,
                                          .device = DEVICE_SAMPLED},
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
    check.cook.device = DEVICE_NEVER;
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
