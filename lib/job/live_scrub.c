/*
 * scrub of a volume: checks each block against its record, and then parity against data. It undoes
 * the undecided blocks of the members that a repair names. `sync --changed` makes the same pass,
 * and keeps them.
 */
#include "array/health.h"
#include "array/marks.h"
#include "array/member.h"
#include "array/seen.h"
#include "job/sweep.h"
#include "volume/cook.h"
#include "volume/doubt.h"
#include "volume/ends.h"
#include "volume/foreign.h"
#include "volume/journal.h"
#include "volume/update.h"

struct scrub {
    struct sweep sweep;
    uint64_t suspicions; /* the array's, when it began */
};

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

/* Parity that was miscalculated matches its own checksum, so it is computed anew, and read back. */
static int renew_parity(struct span *span, const bool *wrong, struct counts *counts)
{
    const struct array *array = span->array;
    bool *damaged = NEW(bool, (size_t)span->count * array->columns);
    int result = span_update(span, NULL, 0, wrong);

    for (unsigned i = 0; i < span->count; i++)
        for (unsigned c = array->k; wrong[i] && c < array->columns; c++) {
            struct cell *cell = span_cell(span, i, c);

            damaged[i * array->columns + c] = cell->faulty && !cell->healed;
            *cell = (struct cell){.bytes = cell->bytes, .wanted = cell->wanted};
        }
    result = result ?: span_fetch(span) ?: span_mark(span);
    for (unsigned i = 0; !result && i < span->count; i++)
        for (unsigned c = array->k; c < array->columns; c++)
            counts->repaired[member_at(array, span->first + i, c)->column] +=
                damaged[i * array->columns + c] && span_record(span, i)[c].state == BLOCK_GOOD;
    free(damaged);
    return result;
}

static bool decides(const struct job *job, unsigned column)
{
    return !job->unattended && column < job->array->first_home && job->request.named[column];
}

static int keep_edits(struct span *span, const bool *named, struct counts *counts)
{
    bool *renew = NEW(bool, span->count);

    for (unsigned i = 0; i < span->count; i++)
        for (unsigned c = 0; c < span->array->first_home; c++)
            counts->changed[c] += named[c] && span_cell(span, i, c)->undecided;

    int result = span_take_edits(span, named, renew);

    if (!result && memchr(renew, true, span->count))
        result = span_update(span, NULL, 0, renew);
    free(renew);
    return result;
}

static int scrub_span(struct sweep *sweep, struct span *span, struct counts *counts)
{
    const struct array *array = span->array;
    const struct job *job = sweep->pass.job;
    bool keeps = job->request.kind == JOB_SYNC;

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

    span->heals = job->request.repair || keeps;
    span->scrubs = true;
    for (unsigned i = 0; i < span->count; i++) {
        const struct block_record *blocks = span_record(span, i);

        for (unsigned c = 0; c < array->columns; c++) {
            span_cell(span, i, c)->given_up = job->request.repair && decides(job, c);
            span_cell(span, i, c)->wanted =
                row_is_protected(array, blocks) && blocks[array->k].state != BLOCK_UNWRITTEN &&
                (c < array->k || member_at(array, span->first + i, c)->state == MEMBER_OK);
        }
    }

    int result = span_fetch(span);

    if (!result && keeps)
        result = keep_edits(span, job->request.named, counts);
    if (!result)
        result = span_cook(span, &check.cook);
    check.cook.device = DEVICE_NEVER;
    if (!result && check.any)
        result = span_cook(span, &check.cook);
    if (!result)
        result = span_mark(span);
    sweep_count(span, counts);
    if (!result && check.any && span->heals)
        result = renew_parity(span, check.wrong, counts);
    free(check.wrong);
    return result;
}

/* A block that a client finds wrong behind the scrub calls for one more from the start. */
static void note_scrubbed(struct pass *pass, uint64_t row)
{
    const struct scrub *scrub = CONTAINER_OF(pass, struct scrub, sweep.pass);
    struct array *array = pass->job->array;

    array->label->job_row = row < pass->end && scrub->suspicions == array->suspicions ? row : 0;
}

/* Records that are in memory would not be read, nor their copies compared. */
static int forget_records(struct array *array)
{
    if (journal_checkpoint(array->volume))
        return -1;
    cache_drop(array->volume);
    memset(array->volume->cache.bad_copies, 0, sizeof array->volume->cache.bad_copies);
    return 0;
}

static int only_load(struct sweep *sweep, struct span *span, struct counts *counts)
{
    (void)sweep, (void)span, (void)counts;
    return 0;
}

/* A page with a damaged copy is written again as a matter of course. Reading the records once more
 * shows whether that has stayed. */
static int check_record_repairs(struct job *job)
{
    struct array *array = job->array;
    uint64_t *bad_copies = array->volume->cache.bad_copies;
    uint64_t found[MAX_COLUMNS], any = 0;
    struct sweep sweep = {.pass = {.job = job}, .visit = only_load};

    for (unsigned c = 0; c < array->columns; c++)
        any |= found[c] = bad_copies[c];
    if (any && (forget_records(array) || sweep_run(&sweep)))
        return -1;
    FOR_EACH_HOME (array, member) {
        unsigned c = member->column;

        job->counts.damaged[c] += found[c];
        job->counts.repaired[c] += found[c] - MIN(found[c], bad_copies[c]);
        entry_of(array, member)->flags &= ~ENTRY_BAD_RECORDS;
        if (found[c] && bad_copies[c] && member->serving)
            member_flag_failing(array, member, "records that were written to it did not stay");
        bad_copies[c] = 0;
    }
    return 0;
}

static uint64_t read_errors(const struct array *array, const struct member *member)
{
    return array->counters[member->path].errors;
}

static void note_compared(struct job *job, const struct write_count *before)
{
    struct array *array = job->array;
    const struct counts *counts = &job->counts;

    FOR_EACH_DATA (array, member) {
        unsigned c = member->column;

        if (member->state != MEMBER_OK)
            continue;
        doubt_note_compared(array->volume, c, before[c],
                            counts->damaged[c] - MIN(counts->damaged[c], counts->repaired[c]),
                            counts->unknown[c]);
        if (decides(job, c))
            ends_survey(array->volume, c);
    }
    if (array->first_home && !members_out(array))
        seen_note_compared(array);
}

int run_live_scrub(struct job *job)
{
    struct array *array = job->array;
    struct scrub scrub = {
        .sweep = {.pass = {.job = job, .checkpoint = note_scrubbed}, .visit = scrub_span}};
    uint64_t errors[MAX_COLUMNS] = {0};
    struct write_count before[MAX_DATA];

    job_accept(job);
    if (job_begin_writes(job, job->request.repair ? LABEL_JOB_REPAIR : LABEL_JOB_SCRUB) ||
        forget_records(array))
        return -1;
    FOR_EACH_MEMBER (array, member)
        errors[member->column] = read_errors(array, member);
    scrub.suspicions = array->suspicions;
    scrub.sweep.pass.first = array->label->job_row;
    FOR_EACH_DATA (array, member) {
        before[member->column] =
            member->serving ? foreign_count(array, member) : (struct write_count){0};
        scrub.sweep.pass.first *= !decides(job, member->column);
    }
    if (sweep_run(&scrub.sweep) || check_record_repairs(job))
        return -1;
    if (!scrub.sweep.pass.first)
        note_compared(job, before);
    FOR_EACH_MEMBER (array, member)
        if (scrub.suspicions == array->suspicions)
            member_note_scrubbed(array, member,
                                 !scrub.sweep.pass.first && !job->counts.damaged[member->column] &&
                                     !member->lost_label &&
                                     errors[member->column] == read_errors(array, member));
    FOR_EACH_MEMBER (array, member)
        if (job->request.repair)
            member_note_repaired(array, member, job->counts.damaged[member->column]);
    array->label->last_scrub = loop_wall(array->loop) / SECOND;
    return 0;
}
