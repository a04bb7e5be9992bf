#include "job/rewrite.h"

#include "array/member.h"
#include "array/redo.h"
#include "array/timing.h"
#include "job/overwrite.h"
#include "job/row.h"

#include <errno.h>

static struct rewrite *rewrite_of(struct pass *pass)
{
    return CONTAINER_OF(pass, struct rewrite, pass);
}

/* One row on its way to a new record. */
struct draft {
    struct rewrite *rewrite;
    struct batch *batch;
    unsigned i;
    const struct block_record *old;
    struct block_record *next;
    enum verdict verdicts[MAX_DATA];
    bool take[MAX_DATA];
    bool keep[MAX_COLUMNS]; /* it differs, but parity must go on covering its old bytes */
    bool takes_any, keeps_any;
};

/* A file that is edited while the sync runs has not passed the guard, so its edit must wait. */
static bool may_take(const struct draft *draft, unsigned c)
{
    const struct window *window = draft->batch->window;
    unsigned state = draft->old[c].state;
    bool read = batch_block(draft->batch, c, draft->i)->presence == PRESENCE_READ;

    if (draft->rewrite->accepts_lost[c] && (state == BLOCK_LOST || state == BLOCK_VOID))
        return read;

    /* Its checksum is in doubt, and this very job has seen the block. */
    if (draft->rewrite->redoing && state == BLOCK_GOOD && !draft->rewrite->moved[c] &&
        window->batches[draft->batch->rows[draft->i] - window->first] > draft->rewrite->began_after)
        return read;
    return draft->verdicts[c] == VERDICT_CHANGE &&
           ((draft->rewrite->taken[c] && !draft->rewrite->moved[c]) || state == BLOCK_UNPROTECTED ||
            state == BLOCK_VOID || state == BLOCK_REWRITTEN);
}

static void sort_blocks(struct draft *draft)
{
    draft->takes_any =
        draft->rewrite->redoing || !row_is_protected(draft->batch->array, draft->old);
    for (unsigned c = 0; c < draft->batch->array->k; c++) {
        draft->verdicts[c] = block_verdict(draft->batch, c, draft->i);
        draft->take[c] = may_take(draft, c);
        draft->keep[c] = !draft->take[c] && draft->verdicts[c] != VERDICT_SAME;
        draft->takes_any |= draft->take[c];
        draft->keeps_any |= draft->keep[c];
    }
}

static int restore_kept(struct draft *draft)
{
    struct batch *batch = draft->batch;
    bool columns[MAX_COLUMNS] = {0};

    if (!row_is_protected(batch->array, draft->old))
        return 0;

    bool *only = NEW(bool, batch->count);

    only[draft->i] = true;
    memset(columns + batch->array->k, true, batch->array->m);

    int result = batch_read(batch, columns, only);

    free(only);
    if (result)
        return result;
    batch_hash_row(batch, draft->i);
    row_find_copies(batch, draft->i);
    row_restore(batch, draft->i, draft->keep);
    return 0;
}

/* A block is given up only if it is known to be damaged, and no dropped member could restore it. */
static bool must_wait(const struct draft *draft)
{
    bool may_yet_return =
        draft->batch->array->dropped && row_is_protected(draft->batch->array, draft->old);
    for (unsigned c = 0; c < draft->batch->array->k; c++)
        if (draft->keep[c] && !block_matches(draft->batch, c, draft->i) &&
            (draft->verdicts[c] != VERDICT_DAMAGE || may_yet_return))
            return true;
    return false;
}

/* Parity will cover whatever is there, and the record will say that it is not the real thing. */
static void give_up_block(struct draft *draft, unsigned c)
{
    const struct array *array = draft->batch->array;
    const struct block_record *old = &draft->old[c];
    struct block_record *next = &draft->next[c];

    if (batch_block(draft->batch, c, draft->i)->presence != PRESENCE_READ)
        memset(batch_bytes(draft->batch, c, draft->i), 0, array->label->block_size);
    if (old->state == BLOCK_UNPROTECTED)
        next->print = PRINT_UNREADABLE;
    else if (old->state != BLOCK_VOID && old->state != BLOCK_REWRITTEN)
        next->print = row_is_protected(array, draft->old) ? print_of(old->sum) : PRINT_NONE;
    next->state = BLOCK_VOID;
}

static void encode_around_kept(struct draft *draft)
{
    struct batch *batch = draft->batch;
    const struct array *array = batch->array;

    for (unsigned c = 0; c < array->k; c++)
        if (draft->keep[c] && !block_matches(batch, c, draft->i))
            give_up_block(draft, c);
        else if (draft->keep[c] && draft->next[c].state == BLOCK_LOST)
            draft->next[c].state = BLOCK_DAMAGED;
    row_encode(batch, draft->i);
    for (unsigned r = 0; r < array->m; r++)
        memcpy(batch_bytes(batch, array->k + r, draft->i), batch_spare(batch, r, draft->i),
               array->label->block_size);
}

static void finish_record(struct draft *draft)
{
    const struct array *array = draft->batch->array;
    bool covered = row_is_protected(array, draft->old);

    for (unsigned c = 0; c < array->columns; c++) {
        const struct batch_block *block = batch_block(draft->batch, c, draft->i);

        if (c >= array->k)
            draft->next[c] = (struct block_record){
                block->made, covered ? print_of(draft->old[c].sum) : PRINT_NONE, BLOCK_GOOD};
        else if (draft->take[c])
            draft->next[c] = (struct block_record){block->sum, PRINT_NONE, BLOCK_GOOD};
        else
            draft->next[c].sum = block->sum;
    }
}

/* Returns 1 if the row has new parity, 0 if only its marks may be new, or as batch_read(). */
static int draft_row(struct draft *draft)
{
    const struct array *array = draft->batch->array;
    bool unreadable[MAX_DATA];

    sort_blocks(draft);
    row_count(draft->batch, draft->i);
    row_marks(draft->batch, draft->i, OUTLOOK_UNEXAMINED, draft->next);
    for (unsigned c = 0; c < array->k; c++)
        unreadable[c] = batch_block(draft->batch, c, draft->i)->presence == PRESENCE_UNREADABLE;

    int result = draft->takes_any && draft->keeps_any ? restore_kept(draft) : 0;

    if (result)
        return result;

    bool renewed = draft->takes_any && !must_wait(draft);

    if (renewed && draft->keeps_any)
        encode_around_kept(draft);
    if (renewed)
        finish_record(draft);
    for (unsigned c = 0; c < array->k; c++)
        draft->rewrite->held_back[c] |= draft->verdicts[c] == VERDICT_UNKNOWN ||
                                        (draft->take[c] && !renewed) ||
                                        (unreadable[c] && draft->next[c].state != BLOCK_VOID);
    return renewed;
}

static int check_members(struct batch *batch)
{
    const struct array *array = batch->array;
    unsigned parity = 0;

    FOR_EACH_MEMBER (array, member) {
        if (is_data(array, member) && !member->readable)
            return job_fail(batch->job,
                            "%s (%s) %s; what was protected still is. Reconnect it and sync again, "
                            "or replace it and run gpuraid rebuild %s",
                            member->name, member->disk->path, member->detail, batch->job->name);
        parity += member_takes_parity(array, member);
    }
    if (parity)
        return 0;
    return job_fail(batch->job,
                    "every parity member has failed; replace them and run gpuraid "
                    "rebuild %s",
                    batch->job->name);
}

/* A write moves a file's stamp before its bytes, so a look after the read misses none. */
static void note_moved(struct rewrite *rewrite, const struct batch *batch)
{
    if (batch->rows[0] >= batch->array->label->recorded_rows)
        return;
    FOR_EACH_DATA (batch->array, member) {
        unsigned c = member->column;

        if (rewrite->moved[c] || !(rewrite->taken[c] || rewrite->redoing) ||
            !member_has_moved(member))
            continue;
        if (!rewrite->moved[c])
            job_warn(batch->job,
                     "%s was written to during the sync, so some of its changes wait for the next",
                     member->name);
        rewrite->moved[c] = rewrite->held_back[c] = true;
    }
}

static int read_and_encode(struct pass *pass, struct batch *batch)
{
    struct plan plan = {0};
    int result = check_members(batch) ?: pass_read(pass, batch, &plan);

    if (result)
        return result;
    note_moved(rewrite_of(pass), batch);
    FOR_EACH_PARITY (batch->array, member)
        plan_add_output(&plan, batch->array, member->column);
    return batch_compute(batch, &plan);
}

/* A row past the recorded ones protects nothing yet, so it needs no log: it counts only once a
 * checkpoint has flushed it and moved that boundary. */
static void queue_row(struct batch *batch, unsigned i, struct block_record *next,
                      struct update *updates, unsigned *queued)
{
    const struct array *array = batch->array;
    size_t block_size = array->label->block_size;
    bool logged = batch->rows[i] < array->label->recorded_rows;

    if (logged)
        updates[(*queued)++] = (struct update){.row = batch->rows[i],
                                               .blocks = next,
                                               .parity = batch_bytes(batch, array->k, i),
                                               .stride = batch->count * block_size};
    else
        row_update(batch, i, next);
    FOR_EACH_PARITY (array, member) {
        if (!member_takes_parity(array, member))
            continue;
        batch_block(batch, member->column, i)->to_write = !logged;
        batch->job->written_bytes += logged ? block_size : 0;
    }
}

static bool was_only_sampled(const struct array *array, const struct member *member)
{
    return entry_of(array, member)->flags & ENTRY_SAMPLED && member_takes_parity(array, member);
}

static void loaded(struct pass *pass)
{
    const struct array *array = pass->job->array;

    FOR_EACH_PARITY (array, member)
        if (was_only_sampled(array, member) &&
            overwrite_guard_records(pass->job, &pass->window, member, array->label->recorded_rows))
            pass->failed = true;
}

static int rewrite_batch(struct pass *pass, struct batch *batch)
{
    unsigned columns = batch->array->columns;
    struct block_record *next = NEW(struct block_record, (size_t)batch->count * columns);
    struct update *updates = NEW(struct update, batch->count);
    int *renewed = NEW(int, batch->count);
    unsigned queued = 0;
    int result = read_and_encode(pass, batch);

    /* The window changes only once nothing can make the batch start again. */
    for (unsigned i = 0; !result && i < batch->count; i++) {
        struct draft draft = {.rewrite = rewrite_of(pass),
                              .batch = batch,
                              .i = i,
                              .old = batch_record(batch, i),
                              .next = next + (size_t)i * columns};

        renewed[i] = draft_row(&draft);
        result = MIN(renewed[i], 0);
    }
    for (unsigned i = 0; !result && i < batch->count; i++)
        if (renewed[i])
            queue_row(batch, i, next + (size_t)i * columns, updates, &queued);
        else
            row_update(batch, i, next + (size_t)i * columns);
    FOR_EACH_PARITY (batch->array, member)
        if (!result && was_only_sampled(batch->array, member))
            result = overwrite_guard(batch, member);
    if (!result)
        result = batch_write(batch);
    if (!result && queued) {
        int64_t began = loop_now(batch->array->loop);

        result = redo_commit(batch->window, updates, queued);
        array_spent(batch->array, &batch->slot, TRACK_WRITE, began);
    }
    free(renewed);
    free(updates);
    free(next);
    return result;
}

static bool skips(struct pass *pass, uint64_t first, uint64_t end)
{
    const struct array *array = pass->job->array;
    const struct rewrite *rewrite = rewrite_of(pass);

    return !rewrite->redoing && end <= array->label->recorded_rows &&
           !zone_is_marked(array, first) && !survey_differs(rewrite->survey, first, end);
}

static bool wants(struct pass *pass, uint64_t row)
{
    const struct rewrite *rewrite = rewrite_of(pass);

    if (rewrite->redoing)
        return pass->window.batches[row - pass->window.first] >
               pass->job->array->label->suspect_after;
    return survey_differs(rewrite->survey, row, row + 1) ||
           row_is_marked(pass->job->array, window_row(&pass->window, row));
}

/* The parity of zeros is zeros, which is what the parity members' holes hold already. */
static bool passes_hole(struct pass *pass, uint64_t row)
{
    const struct array *array = pass->job->array;
    struct block_record *blocks = window_row(&pass->window, row);

    if (row < array->label->recorded_rows || array->dropped)
        return false;
    for (unsigned c = 0; c < array->columns; c++)
        if (blocks[c].state != BLOCK_UNPROTECTED)
            return false;
    for (unsigned c = 0; c < array->columns; c++)
        blocks[c] = (struct block_record){array->zero_sum, PRINT_NONE, BLOCK_GOOD};
    window_touch(&pass->window, row);
    return true;
}

/* Samples vouch only for themselves, so nothing that a lying device computed is kept. */
static void note_suspects(struct rewrite *rewrite)
{
    struct array *array = rewrite->pass.job->array;

    if (rewrite->caught != compute_caught(array->env->compute) && !array->label->suspect_after)
        array->label->suspect_after = rewrite->began_after;
}

static void checkpoint(struct pass *pass, uint64_t row)
{
    struct label *label = pass->job->array->label;

    label->recorded_rows = MAX(label->recorded_rows, row);
    note_suspects(rewrite_of(pass));
}

static int run_pass(struct rewrite *rewrite, struct job *job)
{
    rewrite->caught = compute_caught(job->array->env->compute);
    rewrite->pass = (struct pass){.job = job,
                                  .end = geometry_rows(job->array->label),
                                  .run = rewrite_batch,
                                  .skips = skips,
                                  .loaded = loaded,
                                  .wants = wants,
                                  .passes_hole = passes_hole,
                                  .checkpoint = checkpoint};
    memset(rewrite->pass.reads, true, job->array->k);
    memset(rewrite->pass.writes + job->array->k, true, job->array->m);

    int result = pass_run(&rewrite->pass);

    note_suspects(rewrite);
    return result;
}

int rewrite_run(struct rewrite *rewrite, struct job *job, const struct survey *survey)
{
    struct array *array = job->array;

    rewrite->survey = survey;
    rewrite->began_after = next_batch(array);
    if (run_pass(rewrite, job))
        return -1;
    while (array->label->suspect_after) {
        struct counts counts = job->counts;

        rewrite->redoing = true;
        job_warn(job, "a device was caught miscalculating, so its rows were computed again");
        if (run_pass(rewrite, job))
            return -1;
        job->counts = counts;
        if (rewrite->caught == compute_caught(array->env->compute))
            array->label->suspect_after = 0;
    }
    return 0;
}
